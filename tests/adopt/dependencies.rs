//! What the packages depend on, and the library's features.

use std::collections::BTreeSet;

use hrx_test_support::Run;

use crate::cargo::{cargo, read};

/// Licences that ask for no more than a notice.
const PERMISSIVE: &[&str] = &[
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "ISC",
    "MIT",
    "Unicode-3.0",
    "Zlib",
    "bzip2-1.0.6",
];

/// Each crate that a build with these flags compiles, as `NAME VERSION`, with its licence.
fn crates(flags: &str) -> BTreeSet<(String, String)> {
    let words = format!("tree --locked --edges no-dev --prefix none --format {{p}}|{{l}}| {flags}");
    let tree = cargo(&words).ok().stdout;
    let row = |line: &str| {
        let mut columns = line.split('|');
        let package = columns.next()?.split(" (").next()?;
        Some((package.to_owned(), columns.next()?.to_owned()))
    };
    tree.lines().filter_map(row).collect()
}

fn is_permissive(licence: &str) -> bool {
    spdx::Expression::parse_mode(licence, spdx::ParseMode::LAX).is_ok_and(|expression| {
        expression
            .evaluate(|term| term.license.id().is_some_and(|id| PERMISSIVE.contains(&id.name)))
    })
}

#[test]
fn every_dependency_has_a_permissive_licence() {
    for refused in ["", "MPL-2.0", "MIT AND GPL-3.0-only"] {
        assert!(!is_permissive(refused), "{refused}");
    }
    let all = crates("--all-features --package hrx-runtime --package hrx-bundle");
    assert!(all.len() > 100, "{all:?}");
    // `directories` brings this one, whose MPL-2.0 asks only that its own source be available.
    let is_admitted = |package: &str| package.starts_with("option-ext ");
    let others = Vec::from_iter(
        all.iter().filter(|(package, licence)| !is_permissive(licence) && !is_admitted(package)),
    );
    assert!(others.is_empty(), "not under one of {PERMISSIVE:?}: {others:?}");
}

#[test]
fn without_default_features_there_are_at_most_45_other_crates_and_no_network_stack() {
    let networking = |flags: &str| {
        let names = ["http", "hyper", "mio", "reqwest", "rustls", "socket2", "tokio", "url"];
        let all = crates(&format!("--package hrx-runtime {flags}"));
        all.iter()
            .filter(|(package, _)| names.contains(&package.split(' ').next().unwrap()))
            .count()
    };
    assert_eq!(networking(""), 8);
    assert_eq!(networking("--no-default-features --features amd,cli,pin,schema1,vulkan"), 0);
    let mut least = crates("--package hrx-runtime --no-default-features");
    least.retain(|(package, _)| !package.starts_with("hrx-"));
    assert!(least.len() <= 45, "{} crates: {least:?}", least.len());
}

/// Every distinct set of the library's features.
fn feature_sets() -> BTreeSet<BTreeSet<String>> {
    let manifest: toml::Table = read("runtime/Cargo.toml").parse().unwrap();
    let features = manifest["features"].as_table().unwrap();
    let mut sets = BTreeSet::from([BTreeSet::new()]);
    for name in features.keys().filter(|name| *name != "default") {
        sets.extend(sets.clone().iter().map(|set| set | &BTreeSet::from([name.clone()])));
    }
    let implied = |name: &String| {
        let all = features[name].as_array().unwrap().iter().filter_map(toml::Value::as_str);
        all.filter(|implied| features.contains_key(*implied))
    };
    sets.retain(|set| set.iter().flat_map(implied).all(|name| set.contains(name)));
    sets
}

fn check(features: &BTreeSet<String>) {
    let list = Vec::from_iter(features.iter().cloned()).join(",");
    let mut check = cargo("check --locked --package hrx-runtime --no-default-features --features");
    let ran = check.arg(&list).env("CARGO_INCREMENTAL", "0").run();
    assert!(ran.code == 0 && !ran.mentions("warning"), "with [{list}]:\n{}", ran.stderr);
}

#[test]
fn each_two_features_build_in_each_way_that_they_can_be_on_and_off() {
    let sets = feature_sets();
    let names = Vec::from_iter(sets.iter().max_by_key(|set| set.len()).unwrap());
    let pairs = |set: &BTreeSet<String>| -> BTreeSet<_> {
        let states = Vec::from_iter(names.iter().map(|name| (*name, set.contains(*name))));
        states.iter().flat_map(|a| states.iter().map(move |b| (*a, *b))).collect()
    };
    let mut untried: BTreeSet<_> = sets.iter().flat_map(pairs).collect();
    let mut next = sets.first().unwrap();
    while !untried.is_empty() {
        check(next);
        untried = &untried - &pairs(next);
        next = sets.iter().max_by_key(|set| (&untried & &pairs(set)).len()).unwrap();
    }
}

#[test]
#[ignore = "takes minutes; run it after moving code from one feature to another"]
fn every_combination_of_features_builds() {
    feature_sets().iter().for_each(check);
}
