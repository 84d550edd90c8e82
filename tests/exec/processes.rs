//! Exiting and forking with a device open, and a driver that does not load.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::Duration;

use hrx::exec::{Artifact, Device, Error, Result, Selector, args};
use hrx_conformance::{block_on, refused};
use hrx_test_support::Run;

use crate::Lab;

const INSIDE: &str = "HRX_TEST_INSIDE";

/// Runs one test of this suite in a process of its own, where [`inside`] gives `value`.
pub fn alone(test: &str, value: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([test, "--exact", "--nocapture"]).env(INSIDE, value);
    command
}

pub fn inside() -> Option<String> {
    std::env::var(INSIDE).ok()
}

const SLOW: &str = "layout(local_size_x = 4) in; layout(binding = 0) buffer V { uint v[]; };
void main() { uint x = v[0]; for (int i = 0; i < 60000; i++) x = x * 1664525u + (x >> 7) + 1u; v[1] = x; }";

#[test]
fn exiting_with_work_pending_keeps_the_status() -> Result<()> {
    if let Some(milliseconds) = inside() {
        let bundle = hrx::Bundle::resolve()?;
        let device = Device::open(&bundle, Selector::Cpu)?;
        let request = crate::request(SLOW);
        let kernel = device.load(&hrx::exec::Compiler::new(&bundle)?.compile(&request)?)?;
        let (buffer, mut graph) = (device.buffer::<u32>(4)?, device.graph());
        // The longest wait gets work that outlasts the exit, and the others race with its compiler.
        let groups = if milliseconds == "50" { [60_000, 1000] } else { [8, 1] };
        // SAFETY: it touches two words.
        unsafe { graph.dispatch(&kernel, groups, args![&buffer])? };
        let mut stream = device.stream()?;
        stream.launch(&graph.finish()?)?;
        std::thread::sleep(Duration::from_millis(milliseconds.parse().unwrap()));
        print!("unflushed");
        std::process::exit(42);
    }
    let lab = Lab::new();
    for milliseconds in [0, 2, 5, 10, 20, 50] {
        let mut command = lab.world.command(std::env::current_exe().unwrap());
        command.args([
            "processes::exiting_with_work_pending_keeps_the_status",
            "--exact",
            "--nocapture",
        ]);
        command.env(INSIDE, milliseconds.to_string()).env("MESA_SHADER_CACHE_DISABLE", "true");
        assert!(command.run().exits(42).stdout.ends_with("unflushed"));
    }
    Ok(())
}

/// A thread keeps loading and running kernels while another exits.
#[test]
fn exiting_while_another_thread_works_keeps_the_status() -> Result<()> {
    if let Some(milliseconds) = inside() {
        let (started, has_started) = std::sync::mpsc::channel();
        let bundle = hrx::Bundle::resolve()?;
        let code = hrx::exec::Compiler::new(&bundle)?.compile(&crate::request(SLOW))?;
        let device = Device::open(&bundle, Selector::Cpu)?;
        let buffer = device.buffer::<u32>(4)?;
        std::thread::spawn(move || -> Result<()> {
            let mut stream = device.stream()?;
            loop {
                // SAFETY: it touches two words.
                unsafe { stream.dispatch(&device.load(&code)?, 8, args![&buffer])? };
                stream.flush()?;
                started.send(()).unwrap();
                stream.synchronize()?;
            }
        });
        has_started.recv().unwrap();
        std::thread::sleep(Duration::from_millis(milliseconds.parse().unwrap()));
        std::process::exit(42);
    }
    let lab = Lab::new();
    for milliseconds in [2, 5, 10, 20, 40, 80] {
        let mut command = lab.world.command(std::env::current_exe().unwrap());
        command.args(["processes::exiting_while_another_thread_works_keeps_the_status", "--exact"]);
        command.env(INSIDE, milliseconds.to_string()).env("MESA_SHADER_CACHE_DISABLE", "true");
        command.run().exits(42);
    }
    Ok(())
}

#[test]
fn a_forked_child_opens_its_own_device_and_cannot_use_its_parents() -> Result<()> {
    unsafe extern "C" {
        fn fork() -> i32;
        fn waitpid(pid: i32, status: &mut i32, flags: i32) -> i32;
        safe fn alarm(seconds: u32) -> u32;
        safe fn _exit(status: i32) -> !;
    }
    if inside().is_none() {
        let test = "processes::a_forked_child_opens_its_own_device_and_cannot_use_its_parents";
        alone(test, "1").ok().says(&["1 passed"]);
        return Ok(());
    }
    let lab = Lab::new();
    let code = lab.compile("layout(binding = 0) buffer B { uint b; }; void main() { b += 1; }")?;
    let run = |device: &Device, code: &Artifact| {
        let mut stream = device.stream()?;
        let buffer = stream.buffer_from(&[6u32])?;
        // SAFETY: it touches one word.
        unsafe { stream.dispatch(&device.load(code)?, 1, args![&buffer])? };
        assert_eq!(block_on(stream.read(&buffer)?)?, [7]);
        Ok::<_, Error>((stream, buffer))
    };
    let device = lab.device();
    let (mut stream, buffer) = run(&device, &code)?;
    stream.fill(&buffer, 8)?;
    // SAFETY: no other test runs in this process, and the child ends with `_exit`.
    let child = unsafe { fork() };
    if child == 0 {
        alarm(120);
        let checks = std::panic::AssertUnwindSafe(|| {
            refused!(stream.download(&buffer), Forked);
            refused!(stream.upload(&buffer, &[1]), Forked);
            refused!(device.buffer::<u8>(1), Forked);
            refused!(device.stream(), Forked);
            drop((stream, buffer, device));
            run(&lab.device(), &code).unwrap();
        });
        _exit(std::panic::catch_unwind(checks).is_err().into());
    }
    let mut status = 0;
    // SAFETY: the child is this process's.
    assert_eq!(unsafe { waitpid(child, &mut status, 0) }, child);
    assert_eq!(std::process::ExitStatus::from_raw(status).to_string(), "exit status: 0");
    assert_eq!(stream.download(&buffer)?, [8]);
    Ok(())
}

#[test]
fn a_driver_that_does_not_load_is_named_with_the_loaders_reason() {
    let lab = Lab::new();
    let world = &lab.world;
    world.library("libbroken.so", "extern int absent; int get(void) { return absent; }", &[]);
    let driver = |name: &str, library: &str| {
        let icd = serde_json::json!({"library_path": world.path(library), "api_version": "1.3.0"});
        world.write(
            name,
            serde_json::json!({"file_format_version": "1.0.0", "ICD": icd}).to_string(),
        );
        world.path(name)
    };
    let (broken, missing) = (driver("a.json", "libbroken.so"), driver("b.json", "libgone.so"));
    let doctor = lab.hrx("doctor").env("VK_DRIVER_FILES", &broken).run().exits(1);
    doctor.says(&["libbroken.so: undefined symbol: absent", "LD_LIBRARY_PATH"]);
    let run = || lab.hrx("run add.comp --grid 1");
    run().env("VK_DRIVER_FILES", &missing).fails(&["libgone.so: cannot open shared object file"]);
    world.write("cut.json", "{\"ICD");
    let doctor = lab.hrx("doctor").env("VK_DRIVER_FILES", world.path("cut.json")).run().exits(1);
    doctor.says(&["Invalid JSON file", "cut.json", "correct the driver's JSON file"]);
    // Lavapipe stands in, and says for what.
    let beside = lab.hrx("doctor").env("VK_ADD_DRIVER_FILES", &broken).run();
    beside.says(&["lavapipe", "another driver did not load", "undefined symbol: absent"]);
}
