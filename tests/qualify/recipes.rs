//! `qualify RECIPE` and `ci/release`, with a recipe that builds the shim.

use std::process::Command;

use hrx_test_support::{Run, World, build_cache, built, portable_stage, repository};

use crate::lab::{FASTER, Lab, WRONG, data, unless_void};

const RECIPE: &str = r#"schema = 1
name = "shimmed"
version = "1.0.0"
image = "IMAGE"
license = "MIT"
license-files = ["LICENSE"]
host.libraries = ["ld-linux-x86-64.so.2", "libc.so.6", "libm.so.6", "libstdc++.so.6"]
source = [
    { name = "shim", path = "shim" },
    { name = "libraries", path = "LIBRARIES", install = "lib" },
    { name = "corpus", path = "corpus", install = "share/corpus" },
]
library = [
    { path = "lib/libshim.so", role = "compiler", abi = "glslang-15" },
    { path = "lib/hrxvulkan.so.1", role = "device", abi = "vulkan-1" },
]

[[component]]
name = "shim"
source = "shim"
patches = "patches"
seeds = ["libraries"]
steps = [
    'cat *.rule >rules.h; mkdir "$OUT/lib"',
    'cc -shared -fPIC -Wl,-soname,libshim.so,--no-as-needed -o "$OUT/lib/libshim.so" shim.c "$SEEDS/libraries/libglslang.so.15"',
]
outputs = ["lib"]
"#;

/// Each patch is a name, the rule that it adds to the shim, and the rest of its entry.
fn project(patches: &[(&str, &str, &str)]) -> World {
    let world = World::new();
    let image = repository().join("container/debian-12.toml");
    let recipe = RECIPE.replace("IMAGE", image.to_str().unwrap());
    world.write(
        "recipe.toml",
        recipe.replace("LIBRARIES", portable_stage().join("lib").to_str().unwrap()),
    );
    world.write("LICENSE", "A licence.\n");
    for path in ["shim/shim.c", "corpus/corpus.toml", "corpus/slow.comp"] {
        world.write(path, data(path.split_once('/').unwrap().1));
    }
    let mut series = String::from("# The shim's patches.\nschema = 1\n");
    for (name, rule, entry) in patches {
        world.write(
            format!("patches/{name}.patch"),
            format!("--- /dev/null\n+++ b/{name}.rule\n@@ -0,0 +1 @@\n+{rule}\n"),
        );
        series += &format!(
            "\n# About {name}.\n[[patch]]\nfile = \"{name}.patch\"\npurpose = \"A test.\"\nupstream = \"inappropriate\"\n{entry}\n"
        );
    }
    world.write("patches/series.toml", series);
    world
}

fn building(mut command: Command) -> Command {
    command.env("HRX_BUILD_DIR", build_cache()).env("HRX_OFFLINE", "1").env("HRX_ENGINE", "bwrap");
    command.envs(std::env::var_os("HRX_INPUT_STORE").map(|store| ("HRX_INPUT_STORE", store)));
    command
}

const OPTIONAL: &str = "need = \"optional\"";
/// The build needs some rule file.
const BASE: (&str, &str, &str) = ("base", "/* none */", "need = \"required\"\ncase = \"build\"");
const IDLE: &str = r#"{"absent", "ABSENT"},"#;

#[test]
fn a_patch_that_gains_stays_and_the_others_retire_with_their_reasons() {
    let world = project(&[
        BASE,
        ("idle", IDLE, OPTIONAL),
        ("faster", FASTER, OPTIONAL),
        ("wrong", WRONG, OPTIONAL),
    ]);
    let ran = unless_void(&mut building(world.bundle("qualify recipe.toml --device cpu --json")))
        .exits(0);
    let analysis = ran.json();
    let verdicts = analysis["comparisons"]
        .as_array()
        .unwrap()
        .iter()
        .map(|each| format!("{} {}", each["role"], each["verdict"]));
    assert_eq!(
        verdicts.collect::<Vec<_>>().join(", ").replace('"', ""),
        "alone identical, alone gain, alone wrong, together wrong, retained gain"
    );
    ran.says(&["1 kept, 2 dropped", "1 needed"]);

    let (series, retired) =
        (world.read("patches/series.toml"), world.read("patches/retired/series.toml"));
    assert!(
        series.starts_with("# The shim's patches.")
            && series.contains("# About faster.\n[[patch]]")
    );
    for (name, reason) in
        [("idle", "every case to the baseline's code"), ("wrong", "values are wrong")]
    {
        assert!(
            !series.contains(name)
                && retired.contains(&format!("About {name}"))
                && retired.contains(reason),
            "{retired}"
        );
        assert!(
            world.read(format!("patches/retired/{name}.patch")).contains(&format!("{name}.rule"))
        );
    }
    building(world.bundle("build recipe.toml --out stage")).ok();
}

#[test]
fn retiring_keeps_the_rest_of_both_series_and_blames_no_required_patch() {
    let base = ("base", "/* none */", "need = \"required\"\n# More about base.");
    let spare = ("spare", IDLE, "need = \"required\"\ncase = \"slow\"");
    let world = project(&[base, ("wrong", WRONG, OPTIONAL), spare]);
    let (active, retired) = ("patches/series.toml", "patches/retired/series.toml");
    let before = world.read(active).replace('\n', "\r\n");
    world.write(active, &before);
    let qualify = || building(world.bundle("qualify recipe.toml --device cpu"));

    let latin_1 = b"# Caf\xe9.\nschema = 1\n";
    world.write(retired, latin_1);
    qualify().run().exits(1).says(&[retired, "is not UTF-8"]);
    assert_eq!(std::fs::read(world.path(retired)).unwrap(), latin_1);
    assert_eq!(world.read(active), before);

    let earlier = "# Earlier ones.\r\nschema = 1\r\n";
    world.write(retired, earlier);
    qualify().ok().says(&["| spare.patch | slow | can retire |"]);
    let [start, end] =
        ["wrong", "spare"].map(|name| before.find(&format!("\r\n# About {name}")).unwrap());
    assert_eq!(world.read(active), [&before[..start], &before[end..]].concat());
    let moved = format!("{earlier}{}reason = ", &before[start..end]);
    assert!(world.read(retired).starts_with(&moved), "{}", world.read(retired));
}

#[test]
fn each_required_patch_is_tried_without() {
    let required = |case| format!("need = \"required\"\ncase = \"{case}\"");
    let world = project(&[
        ("answer", r#"{"- y[i]", "+ y[i]"},"#, &required("slow")),
        ("crash", r#"{"CRASH", "     "},"#, &required("slow/n=8")),
        ("feature", r#"{"novel", "float"},"#, &required("probe:novel/vulkan1.3")),
        ("spare", IDLE, &required("slow")),
        ("unnamed", IDLE, "need = \"required\""),
    ]);
    world.edit("corpus/slow.comp", "+ y[i];", "- y[i]; CRASH");
    world.write(
        "corpus/probe.comp",
        "#version 460\nlayout(local_size_x = 1) in;\n#ifdef USE\nnovel x;\n#endif\nvoid main() {}",
    );
    world.write(
        "corpus/probes.toml",
        "schema = 1\ntargets = ['vulkan1.3']\nsource = 'probe.comp'\nfeature = [{ name = 'novel', constants.USE = '1' }]",
    );
    building(world.bundle("qualify recipe.toml --device cpu")).ok().says(&[
        "| answer.patch | slow | needed | slow/n=8: 8 of 8 values are wrong",
        "| crash.patch | slow/n=8 | needed | the process crashed",
        "| feature.patch | probe:novel/vulkan1.3 | needed |",
        "| spare.patch | slow | can retire |",
        "| unnamed.patch |  | not checked | it names no case",
    ]);
    assert!(world.path("patches/spare.patch").exists());

    world.edit("corpus/slow.comp", "- y[i]", "* y[i]");
    building(world.bundle("qualify recipe.toml --device cpu"))
        .run()
        .exits(1)
        .says(&["answer.patch does not mend its case"]);
    world.edit("patches/series.toml", "case = \"slow\"", "case = \"slo\"");
    building(world.bundle("qualify recipe.toml --device cpu"))
        .fails(&["\"slo\"", "choose from slow"]);
}

fn release(world: &World, words: &[&str], device: &str) -> Command {
    let mut command = building(world.command(repository().join("ci/release")));
    command
        .args(words)
        .env("HRX_BIN_DIR", built("hrx").parent().unwrap())
        .env("HRX_QUALIFY_DEVICE", device);
    command
}

#[test]
fn a_release_with_no_device_says_that_it_is_not_qualified() {
    let world = project(&[BASE, ("idle", IDLE, OPTIONAL)]);
    let ran =
        release(&world, &["build", "recipe.toml", "dist"], "gfx1151").ok().says(&["not qualified"]);
    assert!(!ran.mentions("Building the variant"));
    assert!(
        world
            .read(ran.path().with_extension("qualification.md"))
            .contains("**Not qualified. Nothing was measured")
    );
    release(&world, &["sign", "dist"], "").env("HRX_SECRET_KEY", world.read("key.sec")).ok();
    world.hrx(&["prepare", "dist", "--key", "key.pub"]).ok();
}

#[test]
fn a_release_stops_at_a_patch_that_should_go_and_changes_no_series() {
    let world = project(&[BASE, ("wrong", WRONG, OPTIONAL)]);
    release(&world, &["build", "recipe.toml", "dist"], "cpu")
        .run()
        .exits(1)
        .says(&["0 kept, 1 dropped"]);
    assert!(!world.path("dist").exists() && !world.path("patches/retired").exists());
    let mut other = building(world.bundle("qualify recipe.toml --built"));
    other.arg(portable_stage()).fails(&["was not built from this recipe"]);
}

#[test]
fn the_example_patch_applies_to_the_portable_recipes_glslang() {
    let world = World::new();
    let recipe = world.read(repository().join("manifests/portable.toml"));
    let digest = recipe.split_once("sha256 = \"").unwrap().1.split('"').next().unwrap();
    let store =
        std::env::var_os("HRX_INPUT_STORE").map_or(build_cache().join("inputs-v1"), Into::into);
    let mut unpack = world.command("tar");
    unpack.arg("-xf").arg(store.join("sha256").join(digest));
    unpack.args(["--strip-components=1", "--wildcards", "*/SPIRV/GlslangToSpv.cpp"]).ok();
    world.write("example.patch", data("0002-unroll-every-loop.patch"));
    world.command("patch").args(["-p1", "--fuzz=0", "--input=example.patch"]).ok();
}
