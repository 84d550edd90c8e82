//! What every build checks in its libraries.

use hrx_test_support::Ran;

use crate::fixture::{Ended, Project, has};

/// Builds `lib/liba.so` from `source` with `flags`. `rest` follows the recipe's one component.
fn library(project: &Project, source: &str, flags: &str, rest: &str) -> Ran {
    project.write("greeter/a.c", source);
    project.only_step(
        &format!("mkdir \"$OUT/lib\"; cc -shared -fPIC -o \"$OUT/lib/liba.so\" a.c {flags}"),
        rest,
    );
    project.build()
}

#[test]
fn each_defect_of_a_library_is_named_and_gives_no_stage() {
    let project = Project::new();
    let relocated = "int a; __asm__(\".text; .quad a\");";
    let cosine = "double cos(double); double f(double x) { return cos(x); }";
    for (source, flags, problem) in [
        ("int a;", "-Wl,-rpath,/opt/lib", "searches \"/opt/lib\" for libraries"),
        ("int a;", "'-Wl,-rpath,$ORIGIN/../../x'", "searches \"$ORIGIN/../../x\" for libraries"),
        ("int a;", "-Wl,-z,execstack", "asks for an executable stack"),
        (relocated, "", "has text relocations"),
        ("int a;", "-g", "holds the build path /hrx-build/src"),
        (cosine, "-lm", "needs libm.so.6, which is neither in the bundle nor"),
    ] {
        library(&project, source, flags, "").fails(&[&format!("error: lib/liba.so {problem}")]);
        assert!(!project.path("stage").exists());
    }
    library(&project, "int a;", "-g -ffile-prefix-map=/hrx-build/= '-Wl,-rpath,$ORIGIN/../x'", "")
        .ok();
}

#[test]
fn promised_symbols_must_be_exported_and_no_others() {
    let project = Project::new();
    let source = "int api_a, other; __attribute__((visibility(\"hidden\"))) int api_b;";
    let build = |keys: &str, flags| {
        library(
            &project,
            source,
            flags,
            &format!("[[library]]\npath = \"lib/liba.so\"\nrole = \"a\"\n{keys}"),
        )
    };
    build("exports = [\"api_a\", \"api_b\"]", "").fails(&["lib/liba.so does not export api_b\n"]);
    let only = "exports = [\"api_a\"]\nonly-exports = [\"api_*\"]";
    build(only, "").fails(&["lib/liba.so also exports other,"]);
    project.write("greeter/map", "V1 { global: api_*; local: *; };");
    build(only, "-Wl,--version-script=map").ok();

    project.edit("recipe.toml", "path = \"lib/liba.so\"", "path = \"lib/libb.so\"");
    project.build().fails(&["lib/libb.so has a role, but is not a file in the stage"]);
}

#[test]
fn the_floors_go_into_the_manifest_and_a_recipe_can_cap_them() {
    let project = Project::new();
    let source = "#include <string>\n#include <sys/random.h>\n\
        void fill(std::string &text) { text.resize(9); getrandom(text.data(), 9, 0); }";
    project.write("greeter/a.cc", source);
    project.only_step("c++ -shared -fPIC -o \"$OUT/liba.so\" a.cc", "");
    let host = "libraries = [\"libc.so.6\", \"libstdc++.so.6\"]\nmax-glibc = \"2.9\"\nmax-libstdcxx = \"3.4.9\"";
    project.edit("recipe.toml", "libraries = [\"libc.so.6\"]", host);
    project.build().fails(&["liba.so needs GLIBC_2.25, and the recipe's `max-glibc` is 2.9"]);
    project.edit("recipe.toml", "\"2.9\"", "\"2.25\"");
    project
        .build()
        .fails(&["liba.so needs GLIBCXX_3.4.26, and the recipe's `max-libstdcxx` is 3.4.9"]);
    project.edit("recipe.toml", "3.4.9", "3.4.26");
    let mut host = project.json(project.release("dist"))["host"].take();
    let versions = host.as_object_mut().unwrap().remove("versions").unwrap();
    assert_eq!(versions["libc.so.6"], serde_json::json!(["GLIBC_2.2.5", "GLIBC_2.25"]));
    assert_eq!(
        host,
        serde_json::json!({ "glibc": "2.25", "glibcxx": "3.4.26", "sonames": ["libc.so.6", "libstdc++.so.6"] })
    );
}

#[test]
fn libraries_must_load_with_only_the_stated_host_libraries() {
    let project = Project::new();
    let clean = "lib/liba.so does not load in a clean container";
    library(&project, "int gone(void); int f(void) { return gone(); }", "", "")
        .fails(&[clean, "undefined symbol: gone"]);

    // No ELF header tells of what an initialiser opens.
    let opens = "#include <dlfcn.h>\n#include <stdlib.h>\n\
        __attribute__((constructor)) static void start(void) { if (!dlopen(\"libz.so.1\", RTLD_NOW)) exit(7); }";
    library(&project, opens, "", "").fails(&[clean, "exit code 7"]);
    project.edit("recipe.toml", "\"libc.so.6\"", "\"libc.so.6\", \"libz.so.1\"");
    project.build().ok();
}

#[test]
fn a_library_with_a_space_in_its_path_is_loaded_too() {
    let project = Project::new();
    project.only_step("cc -shared -fPIC -o \"$OUT/lib a:b.so\" greeter.c", "");
    project.build().ok();
    project.append("greeter/greeter.c", "int gone(void); int f(void) { return gone(); }");
    project.build().fails(&["lib a:b.so does not load", "undefined symbol: gone"]);
}

#[test]
fn a_host_library_that_the_image_lacks_is_reported_as_not_loaded_every_time() {
    let project = Project::new();
    let stub = "cc -shared -fPIC -Wl,-soname,libdriver.so.1 -o stub.so greeter.c";
    project.only_step(
        &format!("{stub}; cc -shared -o \"$OUT/liba.so\" -Wl,--no-as-needed stub.so"),
        "",
    );
    project.edit("recipe.toml", "\"libc.so.6\"", "\"libc.so.6\", \"libdriver.so.1\"");
    for _ in 0..2 {
        has(
            &project.build().exits(0).stderr,
            &["warning: liba.so was not test-loaded", "libdriver.so.1"],
        );
    }
}

#[test]
fn a_library_left_in_a_local_source_is_not_one_of_the_bundles() {
    let project = Project::new();
    project.write("greeter/libold.so", "left by a build on the host");
    assert_eq!(project.json(project.release("dist"))["libraries"].as_array().unwrap().len(), 2);
}
