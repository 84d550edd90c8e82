//! The suite that every back end must pass, on the simulator.

use hrx::exec::Selector;
use hrx_amdf_sim::client::Simulator;
use hrx_conformance::{Subject, cases};

use crate::rig::*;

fn suite(target: &str) {
    let rig = Rig::new(&format!("devices={target}+npu"));
    let sim = Simulator::at(rig.bundle.library("device").unwrap().path());
    let subject = Subject {
        bundle: rig.bundle.clone(),
        selector: Selector::Gpu,
        add: artifact(target, "add"),
        hold: Some(Box::new(move |on| sim.set(if on { "hold=1" } else { "hold=" }))),
    };
    for (name, case) in cases() {
        eprintln!("{name}");
        case(&subject);
        // What a timeout left behind is freed by another thread.
        eventually(|| rig.sim.count("live") == 0);
        assert_eq!(rig.misuse(), "");
    }
}

#[test]
fn gfx1151_conforms() {
    suite("gfx1151");
}

#[test]
fn gfx942_conforms() {
    suite("gfx942");
}

#[test]
fn gfx950_conforms() {
    suite("gfx950");
}

#[test]
fn gfx1100_conforms() {
    suite("gfx1100");
}

#[test]
fn gfx1201_conforms() {
    suite("gfx1201");
}
