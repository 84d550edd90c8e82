//! Small kernels that would keep a compiler busy for ever.

use hrx_test_support::Run;

use crate::Lab;

/// A kernel in which each of `levels` lines mentions the one before it twice.
fn doubling(first: &str, line: &str, levels: u32, last: &str) -> String {
    let each = |n: u32| line.replace('@', &n.to_string()).replace('$', &(n - 1).to_string());
    let lines: String = (1..=levels).map(each).collect();
    format!("#version 460\nlayout(binding = 0) buffer B {{ float x; }};\n{first}\n{lines}{last}\n")
}

#[test]
fn nested_macros_stop_at_a_limit() {
    let lab = Lab::new();
    let kernel = doubling("#define M0 x += 1;", "#define M@ M$ M$\n", 40, "void main() { M40 }");
    lab.world.write("k.comp", kernel);
    lab.hrx("compile k.comp -t vulkan1.2 --compile-memory 16").fails(&[
        "compiling k.comp",
        "16",
        "of memory",
        "--compile-memory",
    ]);
    lab.run("k.comp -g 1 1")
        .env("HRX_COMPILE_TIMEOUT", "0.2")
        .fails(&["limit of 0.2 s", "--compile-timeout"]);
}

#[test]
fn nested_structures_stop_at_a_limit() {
    let lab = Lab::new();
    let main = "void main() { S26 a, b; a = b; x = 1; }";
    let kernel = doubling("struct S0 { float f; };", "struct S@ { S$ a, b; };\n", 26, main);
    lab.world.write("k.comp", kernel);
    lab.run("k.comp -g 1 --compile-timeout 1 --compile-memory 200 1").fails(&["than the limit"]);
}
