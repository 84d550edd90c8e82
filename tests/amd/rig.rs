//! A bundle of the two simulators, and the kernels that the tests run.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::fs;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use hrx::Bundle;
use hrx::exec::{Artifact, Compiler, Device, Kernel, KernelCache, Selector};
use hrx_amdf_sim::client::Simulator;
use hrx_install::manifest::STAGE_DESCRIPTION;
use hrx_loomc_sim::commands::{ADD_TABLE, COPY};
use hrx_loomc_sim::xdna::{Image, READ, Reach, WRITE};
use hrx_test_support::{World, built};
use serde_json::json;

/// One GPU of each family.
pub const TARGETS: [&str; 3] = ["gfx1151", "gfx942", "gfx1201"];
pub const NPU: &str = "amd.xdna.strix_halo.17f0_11";
pub const KERNELS: &str = include_str!("kernels.cl");

/// The simulators, packed, signed, prepared and loaded like real libraries. Each rig has its own
/// copies. At its end they must have seen no misuse, and hold no object.
pub struct Rig {
    pub world: World,
    pub bundle: Bundle,
    pub sim: Simulator,
    loom: libloading::Library,
    leaks: bool,
}

impl Rig {
    /// `settings` are the simulated libamdf's.
    pub fn new(settings: &str) -> Self {
        Self::with_stage(settings, |_| {})
    }

    /// Lets `change` alter the directory `stage` before it is packed.
    pub fn with_stage(settings: &str, change: impl FnOnce(&World)) -> Self {
        hrx_amdf_sim::start_llvm();
        let world = World::new();
        world.write("stage/lib/libamdf.so", fs::read(built("libhrx_amdf_sim.so")).unwrap());
        world.write("stage/lib/libloomc.so", fs::read(built("libhrx_loomc_sim.so")).unwrap());
        let description = json!({
            "format": 1, "name": "simulated", "version": "1.0.0",
            "targets": [TARGETS[0], TARGETS[1], TARGETS[2], NPU],
            "libraries": [
                { "path": "lib/libloomc.so", "role": "compiler", "abi": "loomc" },
                { "path": "lib/libamdf.so", "role": "device", "abi": "amdf-10" },
            ],
            "host_libraries": ["ld-linux-x86-64.so.2", "libc.so.6", "libgcc_s.so.1", "libm.so.6"],
        });
        world.write(format!("stage/{STAGE_DESCRIPTION}"), description.to_string());
        change(&world);
        let bundle = world.install(&world.publish(world.path("stage"), &["--level", "1"]));
        let path = |role| bundle.library(role).unwrap().path().to_owned();
        let sim = Simulator::at(&path("device"));
        sim.set(&format!("misuse=record {settings}"));
        let loom = unsafe { libloading::Library::new(path("compiler")) }.unwrap();
        let rig = Self { world, bundle, sim, loom, leaks: false };
        rig.set_loom("record");
        rig
    }

    /// For a test in which keeping objects for ever is right.
    pub fn leaking(mut self) -> Self {
        self.leaks = true;
        self
    }

    pub fn gpu(&self) -> Device {
        Device::open(&self.bundle, Selector::Gpu).unwrap()
    }

    pub fn npu(&self) -> Device {
        Device::open(&self.bundle, Selector::Npu).unwrap()
    }

    pub fn compiler(&self) -> Compiler {
        let cache = KernelCache::at(self.world.path("kernels"));
        Compiler::from_library(&self.bundle.library("compiler").unwrap(), cache).unwrap()
    }

    /// A function of the stand-in for libloomc.
    pub fn loom<T: Copy>(&self, name: &str) -> T {
        *unsafe { self.loom.get::<T>(name) }.unwrap()
    }

    pub fn set_loom(&self, words: &str) {
        let set: extern "C" fn(*const c_char) = self.loom("loomc_sim_set");
        set(CString::new(words).unwrap().as_ptr());
    }

    /// Takes the misuse that either simulator has recorded.
    pub fn misuse(&self) -> String {
        let take: extern "C" fn() -> *const c_char = self.loom("loomc_sim_misuse");
        self.sim.misuse() + &unsafe { CStr::from_ptr(take()) }.to_string_lossy()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let misuse = self.misuse();
        if std::thread::panicking() {
            return eprintln!("{misuse}");
        }
        assert_eq!(misuse, "");
        if !self.leaks {
            // What a timeout left behind is freed by another thread.
            eventually(|| self.sim.count("live") == 0);
            let live: extern "C" fn() -> usize = self.loom("loomc_sim_live");
            assert_eq!(live(), 0, "libloomc objects were leaked");
        }
    }
}

/// Runs a test on one GPU of each family.
pub fn on_each_gpu(test: impl Fn(&Rig, &Device)) {
    let rig = Rig::new("");
    for target in TARGETS {
        eprintln!("on {target}");
        rig.sim.set(&format!("devices={target}"));
        test(&rig, &rig.gpu());
    }
}

pub fn clang(source: &str, target: &str, flags: &[&str]) -> Vec<u8> {
    hrx_loomc_sim::clang::build(source, target, flags).unwrap_or_else(|log| panic!("{log}"))
}

/// The code object of `kernels.cl`.
pub fn code(target: &str) -> &'static [u8] {
    static CODE: Mutex<BTreeMap<String, &[u8]>> = Mutex::new(BTreeMap::new());
    CODE.lock().unwrap().entry(target.into()).or_insert_with(|| clang(KERNELS, target, &[]).leak())
}

pub fn artifact(target: &str, name: &str) -> Artifact {
    hrx_conformance::artifact(code(target), Some(name)).unwrap()
}

/// One of `kernels.cl`, loaded.
pub fn kernel(device: &Device, name: &str) -> Kernel {
    device.load(&artifact(&device.info().target, name)).unwrap()
}

/// An NPU image that takes an input, an unused binding and an output, of 64 words each. It adds
/// its table to the first half, and copies the second.
pub fn npu_image() -> Image {
    let add = [Reach::Binding(0, 0), Reach::Binding(2, 0), Reach::Table];
    let copy = [Reach::Binding(0, 128), Reach::Binding(2, 128)];
    Image::new(
        "shift",
        &[(READ, 256), (0, 0), (WRITE, 256)],
        &[(ADD_TABLE, 32, &add), (COPY, 32, &copy)],
    )
}

pub type Spoil = fn(&mut Image);

/// What [`npu_image`] makes of its input.
pub fn npu_result(input: &[u32]) -> Vec<u32> {
    let table = hrx_loomc_sim::xdna::TABLE;
    input
        .iter()
        .enumerate()
        .map(|(at, word)| word + if at < 32 { table[at % 4] } else { 0 })
        .collect()
}

pub fn npu_kernel(device: &Device, image: &Image) -> hrx::exec::Result<Kernel> {
    device.load(&hrx_conformance::artifact(image.to_bytes(), None)?)
}

/// `len` distinct words, which differ for each `seed`.
pub fn words(seed: u32, len: u32) -> Vec<u32> {
    (0..len).map(|at| seed * 10_000 + at * 7).collect()
}

/// Waits for something that another thread is about to do.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Asserts that a result is an error whose message has each of `parts`, and a hint.
#[track_caller]
pub fn refused<T, E: ToString>(result: Result<T, E>, parts: &[&str]) -> E {
    let Err(error) = result else { panic!("it was accepted; expected {parts:?}") };
    let message = error.to_string();
    assert!(parts.iter().chain(&["\nhint: "]).all(|part| message.contains(part)), "{message}");
    error
}
