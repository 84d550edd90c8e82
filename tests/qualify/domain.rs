//! The runtime's check, with real negatives of the real glslang.

use std::fs;

use hrx::exec::{self, ArchDomain, Compiler, Error, KernelCache, Request, Selector, Source};
use hrx_exec::api::capability::FILE as TABLE;
use hrx_test_support::{Run, World};

use crate::lab::Lab;
use crate::probe::{PROBES, waiver};

const MODE: &str = "HRX_ARCH_DOMAIN";

fn kernel(head: &str, body: &str) -> String {
    format!(
        "#version 460\n{head}\nlayout(local_size_x = 8) in;\nlayout(binding = 0) buffer B {{ float x; }};\nvoid main() {{ {body} }}\n"
    )
}

fn reduce() -> String {
    kernel("#extension GL_KHR_shader_subgroup_arithmetic : require", "x = subgroupAdd(x);")
}

#[test]
fn a_signed_bundle_refuses_a_kernel_that_its_target_cannot_build() {
    let world = World::new();
    let bundle = world.install_portable();
    world.write("reduce.comp", reduce());
    let compile = |target, mode| {
        let mut command = world.hrx(&["compile", "reduce.comp", "--target", target]);
        command.env(MODE, mode);
        command
    };
    let compiler = format!("glslang-15 {:.12}", bundle.library("compiler").unwrap().digest());
    let named = ["needs subgroup-arithmetic", "on vulkan1.0", &compiler, "requires SPIR-V 1.3"];
    assert!(!compile("vulkan1.0", " Error").fails(&named).mentions("does not compile"));
    compile("vulkan1.0", "").fails(&named).says(&["does not compile", "warning: the kernel needs"]);
    assert!(!compile("vulkan1.0", "off").fails(&["does not compile"]).mentions("the kernel needs"));
    assert!(!compile("vulkan1.1", "error").ok().mentions("warning"));
    // This one is in the cache by now.
    compile("vulkan1.1", "eror").fails(&[MODE, "\"eror\"", "off, warn or error"]);

    let table = bundle.path().join(TABLE);
    world.command("chmod").arg("u+w").arg(&table).ok();
    fs::write(&table, world.read(&table).replace("unsupported", "supported")).unwrap();
    world.hrx(&["verify"]).run().exits(1).says(&["capabilities.json"]);
}

#[test]
fn a_waiver_turns_one_cells_refusal_into_a_warning_even_from_the_cache() {
    let world = World::new();
    world.portable("stage");
    world.write("k.comp", kernel("#extension GL_KHR_shader_subgroup_basic : require", "x = 1.0;"));
    let compile = |flags: &str| {
        let mut command = world.on("stage", &format!("compile k.comp --target vulkan1.0 {flags}"));
        command.env(MODE, "error");
        command
    };
    compile("").env(MODE, "warn").ok().says(&["warning: the kernel needs subgroup-basic"]);
    compile("").fails(&["subgroup-basic"]);
    world.append(PROBES, &waiver("subgroup-basic", "vulkan1.0"));
    world.bundle("probe stage").ok();
    compile("").ok().says(&["found in the cache", "warning", "(waived: it only asks the size)"]);
    compile("--quiet").ok().says(&["waived"]);
    compile("--needs bfloat16").fails(&["needs bfloat16"]);
    compile("--needs bfloat").ok().says(&["no feature called \"bfloat\""]);
}

#[test]
fn only_a_measured_negative_that_the_kernel_surely_needs_refuses() {
    let world = World::new();
    world.portable("stage");
    let compile = |line: &str| {
        let mut command = world.on("stage", &format!("compile {line} --target vulkan1.0"));
        command.env(MODE, "error");
        command
    };
    world.write(
        "k.comp",
        kernel("// GL_EXT_bfloat16\n#ifdef NEW\n#extension GL_EXT_bfloat16 : require\n#endif", ""),
    );
    assert!(!compile("k.comp").ok().mentions("bfloat16"));
    compile("k.comp -D NEW").fails(&["does not compile", "may need bfloat16"]);
    world.write("other.comp", kernel("#extension GL_EXT_bfloat16 : disable", ""));
    compile("other.comp").ok();
    let enable = "#extension GL_EXT_bfloat16 : enable";
    world.write("other.comp", kernel(&format!("{enable}\n#ifdef GL_EXT_bfloat16\n#endif"), ""));
    compile("other.comp").ok();
    world.write("other.comp", kernel(enable, ""));
    compile("other.comp").fails(&["needs bfloat16"]);

    let path = format!("stage/{TABLE}");
    let mut table = world.json(&path);
    table["features"]["bfloat16"]["targets"]["vulkan1.0"] =
        serde_json::json!({ "status": "not-measured", "reason": "none" });
    world.write(&path, table.to_string());
    assert!(!compile("k.comp --needs bfloat16").ok().mentions("warning"));
    fs::remove_file(world.path(&path)).unwrap();
    assert!(!compile("k.comp --needs float8").ok().mentions("warning"));
}

#[test]
fn an_unreadable_table_or_another_builds_is_an_error() {
    let world = World::new();
    world.portable("stage");
    world.write("k.comp", kernel("", ""));
    let (path, compile) =
        (format!("stage/{TABLE}"), || world.on("stage", "compile k.comp --target vulkan1.3"));
    let table = world.read(&path);
    for (text, says) in [
        (&table[..100], "EOF"),
        ("", "EOF"),
        (&table.replace("\"schema\": 1", "\"schema\": 2"), "schema 2"),
    ] {
        world.write(&path, text);
        compile().fails(&["capabilities.json", says]);
    }
    world.write(&path, table);
    let library = "stage/lib/libglslang.so.15";
    world.write(library, [fs::read(world.path(library)).unwrap(), vec![0]].concat());
    compile().fails(&["is for another compiler", "hrx-bundle probe"]);
    compile().env(MODE, "off").ok();
    world.bundle("probe stage").ok();
    compile().ok();
}

#[test]
fn the_library_checks_the_table_and_the_device_in_one_call() {
    let world = World::new();
    let bundle = world.install_portable();
    let compiler =
        Compiler::from_library(&bundle.library("compiler").unwrap(), KernelCache::none()).unwrap();
    let [warn, strict] = [ArchDomain::Warn, ArchDomain::Error]
        .map(|domain| compiler.clone().with_arch_domain(domain));
    let request = |target| Request::new(Source::new("reduce.comp", reduce()), target);
    let refused = |request: &Request| match strict.compile(request) {
        Err(Error::OutsideDomain { feature, cause, .. }) => format!("{feature}: {cause}"),
        other => panic!("{other:?}"),
    };
    assert!(refused(&request("vulkan1.0")).starts_with("subgroup-arithmetic: when probed"));

    let mut device = Selector::Cpu.pick(&exec::devices(&bundle).unwrap()).unwrap().clone();
    strict.compile(&request("vulkan1.3").device(&device)).unwrap();
    device.features.remove("GroupNonUniformArithmetic");
    let request = request("vulkan1.3").device(&device);
    assert_eq!(
        refused(&request),
        format!("GroupNonUniformArithmetic: {} does not report it", device.name)
    );
    assert!(
        warn.compile(&request).unwrap().diagnostics()[0].message.contains("does not report it")
    );
}
