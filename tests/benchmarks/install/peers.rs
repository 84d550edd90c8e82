//! A cold install from disk beside uv and micromamba, each from its own kind of package.

use hrx_test_support::{Run, World};

use crate::inputs::Size;
use crate::measure::{Arm, alternate};
use crate::{NAMED, megabytes, prepare, shell};

pub fn run() {
    let world = World::new();
    if shell(&world, "command -v uv && command -v micromamba").run().code != 0 {
        return println!(
            "\nNot run: the comparison with uv and micromamba, which needs both programs."
        );
    }
    let size = megabytes(Size::Large.stage(&world));
    let release = world.publish("stage", &NAMED);
    world.write(
        "wheel/bench-1.0.dist-info/METADATA",
        "Metadata-Version: 2.1\nName: bench\nVersion: 1.0\n",
    );
    world.write(
        "wheel/bench-1.0.dist-info/WHEEL",
        "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    );
    world.write("wheel/bench-1.0.dist-info/RECORD", "");
    world.write(
        "conda/info/index.json",
        r#"{"name": "bench", "version": "1.0", "build": "0", "build_number": 0, "depends": []}"#,
    );
    let pack = "cp -r stage wheel/bench; (cd wheel; zip -qr ../bench-1.0-py3-none-any.whl .)
        cp -r stage conda/lib; (cd conda; find lib -type f >info/files)
        micromamba package compress conda bench-1.0-0.conda --compression-level 9";
    shell(&world, pack).ok();
    let uv = "uv pip install -q --offline --python /usr/bin/python3 --cache-dir uv/cache --target uv/site bench-*.whl";
    let mamba =
        "micromamba create -qy --offline -r $PWD/mamba -p $PWD/mamba/env $PWD/bench-1.0-0.conda";
    let mut mamba = shell(&world, mamba);
    mamba.env("HOME", world.path("mamba"));
    let [ours, uv, mamba] = alternate(
        11,
        [
            Arm::new(prepare(&world, &release)).clearing(world.path("cache")),
            Arm::new(shell(&world, uv)).clearing(world.path("uv")),
            Arm::new(mamba).clearing(world.path("mamba")),
        ],
    );
    println!(
        "\n| Cold install of {size} | Time | hrx is faster by |\n|---|--:|--:|\n| hrx | {ours:.0} ms | |"
    );
    for (name, time) in [("uv", uv), ("micromamba", mamba)] {
        println!("| {name} | {time:.0} ms | {:.1}× |", time / ours);
    }
}
