//! What ordinary compilers' kernels need of a launch: hidden arguments, dynamic LDS and padding.

use std::fs;

use hrx::exec::{Arg, Device, Error, Grid, Kernel, args};
use hrx_test_support::{Run, World};

use crate::rig::*;

const SOURCE: &str = include_str!("launch.cl");

pub fn launch_code(target: &str, version: u32) -> Vec<u8> {
    let flags = [format!("-DVERSION={version}"), format!("-mcode-object-version={version}")];
    clang(SOURCE, target, &[&flags[0], &flags[1]])
}

fn load(device: &Device, code: &[u8], name: &str) -> Kernel {
    device.load(&hrx_conformance::artifact(code, Some(name)).unwrap()).unwrap()
}

/// Runs a kernel on a buffer of `values` and other arguments, in a stream and then in a graph.
fn run(device: &Device, kernel: &Kernel, grid: Grid, values: &[u32], rest: &[Arg]) -> Vec<u32> {
    let mut stream = device.stream().unwrap();
    let [direct, replayed] = [(); 2].map(|()| stream.buffer_from(values).unwrap());
    unsafe { stream.dispatch(kernel, grid, &[args![&direct], rest].concat()) }.unwrap();
    let mut graph = device.graph();
    unsafe { graph.dispatch(kernel, grid, &[args![&replayed], rest].concat()) }.unwrap();
    stream.launch(&graph.finish().unwrap()).unwrap();
    let result = stream.download(&direct).unwrap();
    assert_eq!(stream.download(&replayed).unwrap(), result);
    result
}

#[test]
fn a_kernel_reads_its_grid_in_each_version_of_code_object() {
    on_each_gpu(|_, device| {
        for version in 4..=6 {
            let shape = load(device, &launch_code(&device.info().target, version), "shape");
            assert_eq!(shape.signature().parameters.len(), 1);
            let grid = Grid::from([5, 3, 2]).with_workgroup([7, 4, 6]);
            assert_eq!(run(device, &shape, grid, &[9; 8], &[]), [5, 3, 2, 7, 4, 6, 0, 3]);
        }
    });
}

#[test]
fn hidden_arguments_follow_a_grid_that_changes_between_replays() {
    let rig = Rig::new("");
    let device = rig.gpu();
    let shape = load(&device, &launch_code("gfx1151", 5), "shape");
    let (mut stream, out) = (device.stream().unwrap(), device.buffer::<u32>(8).unwrap());
    let mut builder = device.graph();
    unsafe { builder.dispatch(&shape, Grid::from(1).with_workgroup([1; 3]), args![&out]) }.unwrap();
    let (node, mut graph) = (builder.last_node().unwrap(), builder.finish().unwrap());
    for size in [2, 3] {
        unsafe { graph.set_grid(node, Grid::from(size).with_workgroup([1, size, 1])) }.unwrap();
        stream.launch(&graph).unwrap();
        assert_eq!(stream.download(&out).unwrap(), [size, 1, 1, 1, size, 1, 0, 3]);
    }
}

#[test]
fn dynamic_lds_follows_the_static_and_is_checked_against_the_device() {
    on_each_gpu(|_, device| {
        let (values, grid) = (words(1, 200), Grid::from(1).with_workgroup([200, 1, 1]));
        let expected = Vec::from_iter(values.iter().rev().map(|value| value + 7));
        let codes = [4, 5].map(|version| launch_code(&device.info().target, version));
        // `reverse` has one byte of static LDS, and a pointer to words after it.
        for (code, name, declared) in
            [(&codes[0], "reverse", 4), (&codes[1], "reverse", 4), (&codes[1], "undeclared", 0)]
        {
            let kernel = load(device, code, name);
            let most = device.info().limits.shared_bytes as u32 - declared;
            for bytes in [816, most] {
                let grid = grid.with_shared_bytes(bytes);
                assert_eq!(run(device, &kernel, grid, &values, args![199u32]), expected);
            }
            let (mut stream, out) = (device.stream().unwrap(), device.buffer::<u32>(200).unwrap());
            let mut dispatch =
                |grid| unsafe { stream.dispatch(&kernel, grid, args![&out, 199u32]) };
            assert!(matches!(refused(dispatch(grid), &["--shared"]), Error::NoSharedBytes { .. }));
            refused(dispatch(grid.with_shared_bytes(most + 1)), &[&format!("limit is {most}")]);
        }
        let lds_size = load(device, &codes[1], "lds_size");
        assert_eq!(run(device, &lds_size, grid.with_shared_bytes(123), &[0], &[]), [123]);
    });
}

/// What `hipcc --genco` would make of `launch.hip`, for one GPU of each family.
fn hip(flags: &[&str]) -> Vec<u8> {
    let world = World::new();
    world.write("launch.hip", include_str!("launch.hip"));
    let mut clang = world.command("clang-19");
    clang.args(["launch.hip", "--cuda-device-only", "-nogpulib", "-nogpuinc", "-O2", "-o", "out"]);
    clang.args(TARGETS.map(|target| format!("--offload-arch={target}"))).args(flags).ok();
    fs::read(world.path("out")).unwrap()
}

#[test]
fn hips_kernels_get_their_block_size_and_their_extern_shared_array() {
    let codes = [hip(&["-mcode-object-version=4"]), hip(&["--offload-compress"])];
    on_each_gpu(|_, device| {
        for code in &codes {
            let (kernel, grid) =
                (load(device, code, "rev"), Grid::from(2).with_workgroup([3, 1, 1]));
            let reversed =
                run(device, &kernel, grid.with_shared_bytes(12), &[1, 2, 3, 4, 5, 6], &[]);
            assert_eq!(reversed, [3, 2, 1, 6, 5, 4]);
            let (mut stream, out) = (device.stream().unwrap(), device.buffer::<u32>(6).unwrap());
            refused(unsafe { stream.dispatch(&kernel, grid, args![&out]) }, &["`rev`", "--shared"]);
        }
    });
    let unoptimised = hrx_conformance::artifact(hip(&["-O0"]), None);
    refused(unoptimised, &["build with optimisation"]);
}

/// With a `printf` anywhere in a file, clang gives the buffer to each kernel with hidden arguments.
const PRINTING: &str = r#"
    #define HIDDEN ((constant ulong *)__builtin_amdgcn_implicitarg_ptr())
    __attribute__((noinline)) global void *__printf_alloc(uint bytes) { return (global void *)HIDDEN[9]; }
    kernel void prints(global uint *out) { printf("%u", *out); }
    kernel void direct(global ulong *out) { *out = HIDDEN[9]; }
    kernel void later(global ulong *out, uint n) { if (n > 3) out[n] = HIDDEN[9]; }
    kernel void indexed(global ulong *out, uint n) { *out = HIDDEN[n]; }
    kernel void by_lane(global ulong *out) { *out = HIDDEN[__builtin_amdgcn_workitem_id_x()]; }
    kernel void leaks(global ulong *out) { *out = (ulong)HIDDEN; }
    kernel void quiet(global uint *out, uint n) { if (n > 3) *out = *(constant uint *)HIDDEN; }"#;

#[test]
fn a_hidden_argument_that_hrx_lacks_is_refused_unless_the_code_never_reads_it() {
    on_each_gpu(|_, device| {
        let code = clang(PRINTING, &device.info().target, &[]);
        for name in ["prints", "direct", "later", "indexed", "by_lane", "leaks"] {
            refused(hrx_conformance::artifact(&*code, Some(name)), &[name, "hidden_printf_buffer"]);
        }
        let grid = Grid::from(6).with_workgroup([1, 1, 1]);
        assert_eq!(run(device, &load(device, &code, "quiet"), grid, &[0], args![4u32]), [6]);
    });
}

#[test]
fn padding_needs_no_argument_and_may_still_be_given_one() {
    let source = "kernel __attribute__((reqd_work_group_size(1, 1, 1)))
        void padded(global uint *out, uint pad, uint value, uint pa_) { *out = pad + value + pa_; }";
    let rig = Rig::new("devices=gfx942");
    let (device, mut code) = (rig.gpu(), clang(source, "gfx942", &["-cl-kernel-arg-info"]));
    // One parameter of that name is the programmer's own.
    assert_eq!(load(&device, &code, "padded").signature().parameters.len(), 4);

    let at = code.windows(4).position(|bytes| bytes == b"\xa3pa_").unwrap();
    code[at + 3] = b'd';
    let kernel = load(&device, &code, "padded");
    let names = Vec::from_iter(kernel.signature().parameters.iter().map(|it| &*it.name));
    assert_eq!(names, ["out", "value"]);
    assert_eq!(run(&device, &kernel, 1.into(), &[0], args![20u32]), [20]);
    assert_eq!(run(&device, &kernel, 1.into(), &[0], args![1u32, 20u32, 300u32]), [321]);
    refused(kernel.signature().check_count(3), &["value: u32"]);
}
