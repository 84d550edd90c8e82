//! Times `pack` and `prepare` beside hrx-rs, `tar` and `cp`, and prints Markdown tables.
//!
//! Usage: `hrx-install-bench CHART.svg [install] [pack] [scale] [update] [peers]`;
//! with no part, all run.

mod chart;
mod inputs;
mod measure;
mod network;
mod peers;

use std::fs;
use std::process::Command;

use hrx_test_support::{PEER_ARCHIVE, Release, Run, World, built, noise, peer};

use inputs::Size;
use measure::{Arm, alternate};

const NAMED: [&str; 4] = ["--name", "bench", "--version", "1.0.0"];
const RELEASE_LEVEL: &str = "19";

fn main() {
    let mut args = std::env::args().skip(1);
    let chart = args.next().expect("the chart's path");
    let parts: Vec<String> = args.collect();
    let wanted = |part: &str| parts.is_empty() || parts.iter().any(|given| given == part);
    if wanted("install") {
        println!(
            "| Libraries | Install | hrx | hrx-rs | Faster by | `tar --zstd`, `sync` | `cp`, `sync` | hrx / `cp` |"
        );
        println!("|---|---|---|---|---|---|---|---|");
        chart::draw(&chart, &Size::ALL.map(install));
    }
    if wanted("pack") {
        println!(
            "\n| Libraries | Level | hrx-bundle | hrx-rs | Faster by | Size | Of hrx-rs's size |"
        );
        println!("|---|---|---|---|---|---|---|");
        Size::ALL.into_iter().for_each(pack);
    }
    if wanted("scale") {
        println!(
            "\n| Bundle | Cold install | Per unit | Peak memory | Warm |\n|---|---|---|---|---|"
        );
        scale();
    }
    if wanted("update") {
        network::run();
    }
    if wanted("peers") {
        peers::run();
    }
}

fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}

fn shell(world: &World, script: &str) -> Command {
    let mut command = world.command("sh");
    command.args(["-ec", script]);
    command
}

fn prepare(world: &World, release: &Release) -> Command {
    let mut command = world.hrx(&["prepare", release.location(), "--key", "key.pub"]);
    // Inside the cache, so that a cold run also has the trust store to write.
    command.env("HRX_CONFIG_DIR", world.path("cache/config"));
    command
}

fn peer_pack(world: &World) -> Command {
    let mut command = world.command(peer());
    command.args([
        "pack",
        "stage",
        "peer",
        &format!("https://example.com/{PEER_ARCHIVE}"),
        "bench",
    ]);
    command
}

/// Prints the cold and the warm row, and gives the cold times for the chart.
fn install(size: Size) -> chart::Panel {
    let world = World::new();
    let title = megabytes(size.stage(&world));
    let release = world.publish("stage", &NAMED);
    peer_pack(&world).ok();
    let peer_prepare = || {
        let mut command = world.command(peer());
        command.args(["prepare", &format!("peer/{PEER_ARCHIVE}")]);
        command
            .env("HRX_BUNDLE_MANIFEST", "peer/bundle.json")
            .env("XDG_CACHE_HOME", world.path("peer-cache"));
        command.env_remove("HRX_CACHE_DIR");
        command
    };
    let untar = "mkdir out; tar --zstd -C out -xf dist/*.tar.zst; sync out/* out";
    let cold = alternate(
        size.rounds(),
        [
            Arm::new(prepare(&world, &release)).clearing(world.path("cache")),
            Arm::new(peer_prepare()).clearing(world.path("peer-cache")),
            Arm::new(shell(&world, untar)).clearing(world.path("out")),
            Arm::new(shell(&world, "cp -r --reflink=never stage copy; sync copy/* copy"))
                .clearing(world.path("copy")),
        ],
    );
    let [ours, theirs, tar, cp] = cold;
    println!(
        "| {title} | cold | {ours:.1} ms | {theirs:.1} ms | {:.1}× | {tar:.1} ms | {cp:.1} ms | {:.2} |",
        theirs / ours,
        ours / cp
    );
    let [ours, theirs] = alternate(41, [prepare(&world, &release), peer_prepare()].map(Arm::new));
    println!("| {title} | warm | {ours:.2} ms | {theirs:.1} ms | {:.1}× | | | |", theirs / ours);
    let names = ["hrx prepare", "hrx-rs 0.12.0", "tar --zstd, sync", "cp, sync"];
    chart::Panel {
        title: format!("Cold install of {title}"),
        bars: names.into_iter().zip(cold).collect(),
    }
}

fn pack(size: Size) {
    let world = World::new();
    let title = megabytes(size.stage(&world));
    let ours = |out: &str, flags: &[&str]| {
        let mut command = world.bundler(&["pack", "stage", "--out", out]);
        command.args(NAMED).args(flags);
        Arm::new(command).clearing(world.path(out))
    };
    let [default, theirs] = alternate(
        size.rounds().min(5),
        [ours("default", &[]), Arm::new(peer_pack(&world)).clearing(world.path("peer"))],
    );
    let release = ours("release", &["--level", RELEASE_LEVEL]).time();
    let size_of = |dir: &str| {
        let files = fs::read_dir(world.path(dir)).unwrap();
        files.map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>()
    };
    for (level, time) in [("default", default), ("release", release)] {
        println!(
            "| {title} | {level} | {:.2} s | {:.2} s | {:.2}× | {} | {:.3} |",
            time / 1e3,
            theirs / 1e3,
            theirs / time,
            megabytes(size_of(level)),
            size_of(level) as f64 / size_of("peer") as f64
        );
    }
}

fn scale() {
    let row = |world: &World, title: String, units: f64, unit: &str| {
        let release = world.publish("stage", &NAMED);
        let [cold] =
            alternate(3, [Arm::new(prepare(world, &release)).clearing(world.path("cache"))]);
        let [warm] = alternate(11, [Arm::new(prepare(world, &release))]);
        fs::remove_dir_all(world.path("cache")).unwrap();
        let mut timed = world.command("time");
        timed
            .args(["-f", "%M"])
            .arg(built("hrx"))
            .args(["-q", "prepare", "dist", "--key", "key.pub"]);
        let peak = timed.ok().stderr.trim().parse::<f64>().unwrap() / 1024.0;
        println!(
            "| {title} | {cold:.0} ms | {:.2} ms {unit} | {peak:.1} MiB | {warm:.1} ms |",
            cold / units
        );
    };
    for copies in [1, 10] {
        let world = World::new();
        let driver = inputs::compiler_library();
        let copy = |n| fs::copy(&driver, world.write(format!("stage/lib{n}.so"), "")).unwrap();
        let bytes: u64 = (0..copies).map(copy).sum();
        row(&world, megabytes(bytes), bytes as f64 / 1e6, "a MB");
    }
    for files in [1_000, 10_000] {
        let world = World::new();
        for n in 0..files {
            world.write(format!("stage/{}/{n}", n / 100), noise(n, 4000));
        }
        row(&world, format!("{files} files of 4 kB"), files as f64 / 100.0, "per 100 files");
    }
}
