//! The compiler: its diagnostics, settings and reports, from the library and from a shell.

use std::{fs, thread};

use hrx::exec::{Error, Report, Request, Severity, Source};
use hrx_conformance::refused;
use hrx_test_support::{Run, noise};

use crate::{Lab, TARGET, request};

const STORE: &str = "layout(binding = 0) buffer B { uint b; }; void main() { b = VALUE; }";

#[test]
fn errors_name_the_file_and_the_line() {
    let lab = Lab::new();
    lab.world.write(
        "src/k.comp",
        "// A kernel.\n#version 460\n#include \"a/b.glsl\"\nvoid main() {\n  oops;\n}\n",
    );
    lab.world.write("inc/a/b.glsl", "\nint f() { return HEADER; }\n");
    let compile = |flags: &str| lab.hrx(&format!("compile src/k.comp -t {TARGET} {flags}"));
    compile("-I inc -D HEADER").fails(&["src/k.comp:5: error: 'oops' : undeclared identifier"]);
    compile("-I inc").fails(&["inc/a/b.glsl:2: error: 'HEADER'"]);
    compile("--no-cache").fails(&["src/k.comp:3: error:", "a/b.glsl"]);
    assert!(!lab.world.path("k.spv").exists());

    let ran = lab
        .hrx("compile gemm_i8.comp -t vulkan1.3 -D K=3")
        .fails(&["gemm.glsl:8:", "multiple of 4"]);
    assert!(!ran.mentions("#endif"));
    let Err(Error::Compile { diagnostics, .. }) = lab.compile("\nvoid main() { x; }") else {
        panic!()
    };
    assert_eq!((diagnostics[0].severity, diagnostics[0].line), (Severity::Error, Some(3)));
}

#[test]
fn an_include_is_the_file_beside_its_includer_whatever_else_has_that_name() {
    let lab = Lab::new();
    let main = format!("#version 460\n#include \"own.h\"\n#include \"library.h\"\n{STORE}");
    lab.world.write("src/k.comp", main.replace("VALUE", "APPLICATION + LIBRARY + COMMON"));
    lab.world.write("src/own.h", "#define APPLICATION 100\n");
    lab.world.write("common.h", "#error the library's is another\n");
    lab.world.write("far/lib/library.h", "#include \"own.h\"\n#include \"..\\common.h\"\n");
    lab.world.write("far/common.h", "#define COMMON 3\n");
    let run = |header| {
        lab.world.write("far/lib/own.h", header);
        lab.hrx("run src/k.comp -I far/lib -d cpu -g 1 out:-:1")
    };
    assert_eq!(run("#define LIBRARY 20\n").ok().stdout, "123\n");
    assert_eq!(run("#define LIBRARY 50\n").ok().stdout, "153\n");
    run("\n#error here\n").fails(&["far/lib/own.h:2: error:"]);
}

#[test]
fn comments_neither_hide_an_include_nor_make_one() {
    let lab = Lab::new();
    lab.world.write("table.bin", [0, 1]);
    lab.world.write("k.h", "void main() {}\n");
    let text = "#version 460\n// #include \"table.bin\"\n/* #1 */ #include \"k.h\"\n";
    let source = Source::read(lab.world.write("k.comp", text)).unwrap();
    lab.compiler().compile(&Request::new(source, TARGET)).unwrap();
}

#[test]
fn each_of_very_many_warnings_is_given_once() {
    let unknown = (0..40_000).map(|index| format!("#extension GL_X_{index} : warn\n"));
    let artifact = Lab::new().compile(&(String::from_iter(unknown) + "void main() {}")).unwrap();
    assert_eq!(artifact.diagnostics().len(), 40_000);
}

#[test]
fn source_works_however_it_was_saved() {
    let lab = Lab::new();
    let text = fs::read_to_string(lab.world.path("add.comp")).unwrap();
    let digest = |bytes: &[u8]| {
        lab.world.write("My Kernel.COMP", bytes);
        let ran = lab.hrx("compile --no-cache --json -t Vulkan1.2").arg("My Kernel.COMP").ok();
        ran.json()["digest"].clone()
    };
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = [text.as_bytes(), b"// caf\xe9"].concat();
    for saved in [windows.as_bytes(), &utf16, &latin1, text.replace('\n', "\r").as_bytes()] {
        assert_eq!(digest(saved), digest(text.as_bytes()));
    }
}

#[test]
fn what_is_not_a_kernel_is_refused() {
    let lab = Lab::new();
    let compile = |rest: &str| lab.hrx(&format!("compile -t {TARGET} {rest}"));
    lab.world.write("binary", noise(1, 5000));
    lab.world.write("empty", "");
    lab.world.write("loop", "#version 460\n#include \"loop.h\"\n");
    lab.world.write("loop.h", "#include \"loop.h\"\n".repeat(2));
    lab.world.write("tree", "#version 460\n#include \"0.h\"\n");
    for level in 0..60 {
        let twice = format!("#include \"{}.h\"\n", level + 1).repeat(2);
        lab.world.write(format!("{level}.h"), twice);
    }
    lab.world.write("60.h", "");
    compile("tree").fails(&["over 64 MiB"]);
    compile("binary").fails(&["it is binary"]);
    compile("empty").fails(&["empty:1: error:", "#version"]);
    compile("loop").fails(&["loop.h:1: error:", "nest over 64 deep"]);
    compile("absent").fails(&["cannot read absent"]);
    compile("/dev/zero").fails(&["over 16 MiB"]);
    compile("add.comp -o ./add.comp").fails(&["would be overwritten"]);
    compile("add.comp -o no/such.spv").fails(&["no/such.spv"]);
    lab.hrx("compile add.comp").env("VK_DRIVER_FILES", "/nonexistent").fails(&["--target"]);
}

#[test]
fn deep_nesting_is_no_crash() {
    let lab = Lab::new();
    let compile = |head: &str, value: String| {
        let text = format!("#version 460\n{head}\n{}", STORE.replace("VALUE", &value));
        lab.world.write("deep.comp", text);
        lab.hrx("compile deep.comp -t vulkan1.2")
    };
    let nested = format!("{}1{}", "(".repeat(99_000), ")".repeat(99_000));
    compile("", format!("b{}", "+b".repeat(199_000))).ok();
    compile(&format!("#if {nested}\n#endif"), "1".into()).ok();
    compile("", nested).fails(&["deep.comp:3: error"]);
    compile("", format!("b{}", "+b".repeat(1 << 20))).fails(&["over 200000 operators"]);
    let long = format!("#define MORE {}", "+b".repeat(1000));
    compile(&long, format!("b{}", " MORE".repeat(300))).fails(&["over 200000 operators"]);
}

#[test]
fn unknown_settings_are_refused_by_name() {
    let compiler = Lab::new().compiler();
    let compile = |request: Request| compiler.compile(&request);
    let good = || request(STORE).constant("VALUE", 1);
    compile(good().option("debug", true)).unwrap();
    refused!(compile(good().option("fast", 1)), Unsupported { .. });
    refused!(compile(good().entry("other")), Unsupported { .. });
    refused!(
        compile(Request::new(Source::new("k", "#version 460"), "gfx1151")),
        Unsupported { .. }
    );
    refused!(compile(good().option("debug", "maybe")), InvalidSetting { .. });
    refused!(compile(good().option("spec.7", 1)), InvalidSetting { .. });
    refused!(compile(good().constant("GL_A", 1)), InvalidSetting { .. });
    refused!(compile(good().constant("A B", 1)), InvalidSetting { .. });
    refused!(compile(good().constant("A", "1\n#define B")), InvalidSetting { .. });
}

#[test]
fn many_threads_compile_at_once() {
    let compiler = Lab::new().compiler();
    let all = || -> Vec<_> {
        let compile = |value| compiler.compile(&request(STORE).constant("VALUE", value));
        ["1", "2", "oops", "3"].map(|value| format!("{:?}", compile(value))).into()
    };
    let results = thread::scope(|scope| [(); 8].map(|()| scope.spawn(all)).map(|it| it.join()));
    let alone = all();
    assert!(alone[0] != alone[1] && alone[2].contains("oops"));
    assert!(results.into_iter().all(|result| result.unwrap() == alone));
}

#[test]
fn reports_are_shown_and_compared() {
    let lab = Lab::new();
    let compile =
        |rest: &str| lab.hrx(&format!("compile -t vulkan1.3 -DM=8 -DN=8 -DK=8 {rest}")).ok();
    assert_eq!(compile("matmul.comp --report a.json").stdout, "matmul.spv\n");
    compile("gemm_f16.comp --report b.json -o b.spv");
    let report = Report::from_json(&fs::read_to_string(lab.world.path("a.json")).unwrap()).unwrap();
    assert_eq!(report.digest, hrx::Digest::of(fs::read(lab.world.path("matmul.spv")).unwrap()));
    assert_eq!(
        (report.signature.workgroup, report.resources["shared_bytes"]),
        (Some([16, 16, 1]), 2048)
    );

    lab.hrx("report show a.json").ok().says(&[
        "16x16x1",
        "c: write-only buffer of f32",
        "constant K",
    ]);
    assert_eq!(
        lab.hrx("report show matmul.spv --json").ok().json()["digest"],
        report.digest.to_string()
    );
    lab.hrx("report diff a.json a.json").ok().says(&["the same"]);
    let ran = lab.hrx("report diff a.json b.json").ok().says(&["shared_bytes", "+6144"]);
    assert!(!ran.mentions("constant K"));
    let change = serde_json::json!({"field": "workgroup", "before": "16x16x1", "after": "8x8x1"});
    let diff = lab.hrx("report diff matmul.spv b.spv --json").ok().json();
    assert!(diff["changes"].as_array().unwrap().contains(&change));

    lab.world.write("newer.json", r#"{"schema": 2}"#);
    lab.hrx("report diff a.json newer.json").fails(&["newer.json: ", "schema 2"]);
    lab.hrx("report show add.comp").fails(&["not a compile report"]);
}

#[test]
fn damaged_code_never_panics_the_reader() {
    let lab = Lab::new();
    let request = request(crate::kernels::EVERY_KIND);
    let code = lab.compiler().compile(&request).unwrap().code().to_vec();
    let mut refusals = 0;
    for seed in 0..2000 {
        let mut damaged = code.clone();
        for [low, high, byte] in noise(seed, 9).as_chunks().0 {
            damaged[usize::from(u16::from_le_bytes([*low, *high])) % code.len()] = *byte;
        }
        refusals += usize::from(hrx::exec::Report::from_code(&damaged, None).is_err());
    }
    assert!((100..1900).contains(&refusals), "{refusals}");
}
