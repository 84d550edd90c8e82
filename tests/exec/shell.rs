//! `hrx run`, with NumPy on the other side of its files.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use hrx_test_support::Run;

use crate::Lab;

impl Lab {
    /// Runs Python, with NumPy as `np` and a seeded generator as `rng`.
    pub fn numpy(&self, script: &str) {
        let script = format!("import numpy as np; rng = np.random.default_rng(1)\n{script}");
        // Debian's package is for the system's interpreter.
        self.world.command("/usr/bin/python3").args(["-c", &script]).ok();
    }

    pub fn run(&self, words: &str) -> std::process::Command {
        self.hrx(&format!("run --device cpu {words}"))
    }
}

#[test]
fn numpy_agrees_with_a_product_in_any_layout() {
    let lab = Lab::new();
    lab.numpy(
        "np.save('a.npy', np.asfortranarray(rng.normal(size=(20, 7)).astype('<f4')))
with open('b.npy', 'wb') as file:
    np.lib.format.write_array(file, rng.normal(size=(7, 30)).astype('>f4'), version=(2, 0))",
    );
    let words = "-DM=20 -DN=30 -DK=7 --grid 2x2 a.npy b.npy out:c.npy:20x30";
    assert_eq!(lab.run(&format!("matmul.comp {words}")).ok().stdout, "");
    lab.numpy(
        "c = np.load('c.npy'); assert c.dtype == np.float32 and c.shape == (20, 30)
np.testing.assert_allclose(c, np.load('a.npy') @ np.load('b.npy'), atol=1e-5)",
    );
}

#[test]
fn numpy_agrees_with_attention() {
    let lab = Lab::new();
    lab.numpy(
        "for name, heads in zip('qkv', (4, 2, 2)):
    np.save(name, np.asfortranarray(rng.uniform(-1.9, 1.9, (40, heads, 64)).astype('f2')))",
    );
    let shape = "-DTOKENS=40 -DHEADS=4 -DKV_HEADS=2 -DDIM=64 -DCAUSAL=1";
    lab.hrx(&format!("compile attention.comp -t vulkan1.2 {shape}")).ok();
    lab.run("attention.spv --grid 3,4 q.npy k.npy v.npy out:o.npy:40,4,64:F16").ok();
    lab.numpy(
        "q, k, v = (np.load(name + '.npy').astype(float) for name in 'qkv')
s = np.exp(np.einsum('thd,uhd->htu', q, k.repeat(2, 1)) / 8) * np.tri(40)
o = np.einsum('htu,uhd->thd', s / s.sum(2, keepdims=True), v.repeat(2, 1))
np.testing.assert_allclose(np.load('o.npy'), o, atol=1e-3)",
    );
}

#[test]
fn values_come_from_the_command_line_and_are_printed() {
    let lab = Lab::new();
    let mut command = lab.hrx("run add.comp -g 1 1,2,3,4 f32:-10,20,30,40.5 out:-:2x2 4");
    let ran = command.env("VK_LOADER_DRIVERS_SELECT", "lvp*").ok();
    assert_eq!(ran.says(&["found no GPU", "lavapipe"]).stdout, "-9 22\n33 44.5\n");

    let scale = "#version 460\nlayout(binding = 0) buffer B { int b[]; };
        layout(push_constant) uniform P { int by; }; void main() { b[gl_WorkGroupID.x] *= by; }";
    lab.world.write("scale.comp", scale);
    lab.numpy("np.save('x:y.npy', np.arange(3, dtype='i4'))");
    lab.run("scale.comp -g 3 inout:x:y.npy -2").ok();
    lab.numpy("assert np.load('x:y.npy').tolist() == [0, -2, -4]");
}

#[test]
fn bad_arguments_are_explained_and_lose_nothing() {
    let lab = Lab::new();
    lab.numpy(
        "np.save('f8', np.ones(3)); np.save('f4', np.ones(3, 'f4')); np.save('none', np.ones(0, 'f4'))
np.save('complex', np.ones(3, 'c8')); np.save('record', np.ones(3, 'f4,f4')); np.savez('both', x=1)
np.save('object', np.array([{}]))
with open('huge.npy', 'wb') as file:
    np.lib.format.write_array_header_1_0(file, dict(descr='<f4', fortran_order=False, shape=(2**40, 2**40)))
with open('deep.npy', 'wb') as file:
    np.lib.format.write_array_header_1_0(file, dict(descr='<f4', fortran_order=True, shape=(1,) * 65))",
    );
    let whole = fs::read(lab.world.path("f4.npy")).unwrap();
    lab.world.write("short.npy", &whole[..whole.len() - 2]);
    lab.world.write("kept.npy", "an earlier result");
    let inputs = [
        ("f8.npy", "holds f64\nhint: save it with `.astype(\"<f4\")`"),
        ("short.npy", "ends 2 bytes early"),
        ("none.npy", "its array is empty"),
        ("huge.npy", "TiB"),
        ("deep.npy", "over 64 dimensions"),
        ("complex.npy", "<c8"),
        ("object.npy", "|O"),
        ("record.npy", "give it the dtype '<f4'"),
        ("both.npz", ".npz archive"),
        ("add.comp", "not an .npy file"),
        ("absent.npy", "cannot read absent.npy"),
        ("1,two", "\"two\" is not a number"),
        ("out:x.npy:3", "cannot be an output"),
    ];
    for (input, message) in inputs {
        lab.run(&format!("add.comp -g 1 {input} f4.npy out:kept.npy:3 3")).fails(&[message]);
    }
    let others = [
        ("-g 1 1 2 out:kept.npy:1", "takes 4 arguments and got 3"),
        ("-g 1 1 2 out:kept.npy 1", "lacks a file or a shape"),
        ("-g 1 1 2 f4.npy 1", "would be lost"),
        ("-g 1 1 2 out:kept.npy:1:i32 1", "argument 2 must be"),
        ("-g 1 1 2 out:kept.npy:1 -1", "not a number of type u32"),
        ("-g 1 1 2 out:kept.npy:99999999999x99999999999 1", "the limit is"),
        ("-g 0 1 2 out:kept.npy:1 1", "nothing to run"),
        ("-g 1,70000 1 2 out:kept.npy:1 1", "the grid's y size is 70000"),
        ("-g 1 --workgroup 32 1 2 out:kept.npy:1 1", "compiled for workgroups of [64, 1, 1]"),
        ("--workload 1 1 2 out:kept.npy:1 1", "a launch configuration is not supported"),
    ];
    for (words, message) in others {
        lab.run(&format!("add.comp {words}")).fails(&[message]);
    }
    lab.run("add.comp -g 1,1,1,1").run().exits(2);
    lab.hrx("run add.comp -g 1 -d gpu")
        .env("VK_LOADER_DRIVERS_SELECT", "lvp*")
        .fails(&["found no GPU", "llvmpipe"]);
    lab.hrx("compile add.comp -t vulkan1.2").ok();
    lab.run("add.spv -g 1 -DN").fails(&["already compiled"]);
    lab.world.write("cut.spv", &fs::read(lab.world.path("add.spv")).unwrap()[..400]);
    lab.run("cut.spv -g 1").fails(&["truncated"]);
    assert_eq!(fs::read(lab.world.path("kept.npy")).unwrap(), b"an earlier result");
}

#[test]
fn no_output_is_saved_unless_all_can_be() {
    let lab = Lab::new();
    let kernel = "#version 460\nlayout(binding = 0) buffer A { int a; };
        layout(binding = 1) buffer B { int b; }; void main() { a += 1; b = 7; }";
    lab.world.write("two.comp", kernel);
    lab.numpy("np.save('state', np.ones(1, 'i4'))");
    let chmod =
        |name, mode| fs::set_permissions(lab.world.path(name), fs::Permissions::from_mode(mode));
    lab.world.write("locked.npy", "kept");
    chmod("locked.npy", 0o444).and(chmod("state.npy", 0o600)).unwrap();
    let run = |second: &str| lab.run(&format!("two.comp -g 1 inout:state.npy out:{second}:1"));
    let before = lab.files(".").len();
    run("absent/b.npy").fails(&["cannot write absent/b.npy"]);
    run("/dev/full").fails(&["cannot write /dev/full"]);
    run("./state.npy").fails(&["named for two outputs"]);
    run("locked.npy").fails(&["locked.npy is read-only"]);
    run("cache").fails(&["cache is a directory"]);
    assert_eq!(lab.files(".").len(), before);
    run("b.npy").ok();
    lab.numpy("assert np.load('state.npy') == 2 and np.load('b.npy') == 7");
    assert_eq!(
        fs::metadata(lab.world.path("state.npy")).unwrap().permissions().mode() & 0o777,
        0o600
    );

    lab.world.write("add.spv", "kept");
    lab.hrx("compile add.comp -t vulkan1.2 --report /dev/full").fails(&["/dev/full"]);
    assert_eq!(fs::read(lab.world.path("add.spv")).unwrap(), b"kept");
}

#[test]
fn standard_output_gets_the_code_alone_and_keeps_what_it_had() {
    let lab = Lab::new();
    lab.hrx("compile add.comp -t vulkan1.2").ok();
    let log = lab.world.write("log", "earlier\n");
    let appending = fs::File::options().append(true).open(&log).unwrap();
    let mut command = lab.hrx("compile add.comp -t vulkan1.2 -o /dev/stdout");
    assert!(command.stdout(appending).output().unwrap().status.success());
    let code = fs::read(lab.world.path("add.spv")).unwrap();
    assert!(fs::read(log).unwrap() == [&b"earlier\n"[..], &code].concat());

    let piped = |script| {
        let mut shell = lab.world.command("sh");
        shell.args(["-c", script]).arg(hrx_test_support::built("hrx")).run()
    };
    piped("cat add.comp | $0 run /dev/stdin -d cpu -g 1").exits(1).says(&["is not a file"]);
    let both = "cat add.comp | $0 compile /dev/stdin -o /dev/stdout -t vulkan1.2 |
        $0 run /dev/stdin -d cpu -g 1 f32:-1e-3,2 1,1 out:-:2 2";
    assert_eq!(piped(both).exits(0).stdout, "0.999 3\n");
}
