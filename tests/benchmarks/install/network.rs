//! Installs and updates through a server with 100 ms of latency and 12.5 MB/s for each connection.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use hrx_test_support::{Release, Run, World, built, noise};

use crate::inputs::{Size, compiler_library};
use crate::measure::{Arm, alternate};
use crate::{megabytes, shell};

const LATENCY: Duration = Duration::from_millis(100);
const BYTES_PER_SECOND: f64 = 12.5e6;

static SENT: AtomicU64 = AtomicU64::new(0);

/// Serves the world's `dist/`, and gives the server's address.
fn serve(world: &World) -> String {
    let (listener, root) = (TcpListener::bind("127.0.0.1:0").unwrap(), world.path("dist"));
    let base = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let root = root.clone();
            stream.set_nodelay(true).unwrap();
            std::thread::spawn(move || while answer(&stream, &root).is_some() {});
        }
    });
    base
}

fn answer(mut stream: &TcpStream, root: &Path) -> Option<()> {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let path = root.join(&head.first()?.split(' ').nth(1)?[1..]);
    std::thread::sleep(LATENCY);
    let Ok(mut file) = File::open(path) else {
        return stream.write_all(b"HTTP/1.1 404 X\r\nContent-Length: 0\r\n\r\n").ok();
    };
    let size = file.metadata().ok()?.len();
    let range = head.iter().find_map(|line| line.strip_prefix("range: bytes=")?.split_once('-'));
    let (first, last) =
        range.map_or((0, size - 1), |(a, b)| (a.parse().unwrap(), b.parse().unwrap_or(size - 1)));
    let status = range
        .map_or("200 X".into(), |_| format!("206 X\r\nContent-Range: bytes {first}-{last}/{size}"));
    stream
        .write_all(
            format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", last + 1 - first).as_bytes(),
        )
        .ok()?;
    file.seek(SeekFrom::Start(first)).ok()?;
    let (start, mut body, mut sent, mut piece) =
        (Instant::now(), file.take(last + 1 - first), 0, vec![0; 128 << 10]);
    while let read @ 1.. = body.read(&mut piece).ok()? {
        sent += read;
        std::thread::sleep(
            Duration::from_secs_f64(sent as f64 / BYTES_PER_SECOND).saturating_sub(start.elapsed()),
        );
        SENT.fetch_add(read as u64, Ordering::Relaxed);
        stream.write_all(&piece[..read]).ok()?;
    }
    Some(())
}

fn release(world: &World, version: &str) -> Release {
    world.publish("stage", &["--name", "bench", "--version", version])
}

fn prepare(world: &World, url: &str) -> std::process::Command {
    world.hrx(&["prepare", url, "--key", "key.pub"])
}

/// The bytes that installing `url` moves, and the peak memory in MiB.
fn moved(world: &World, url: &str) -> (u64, f64) {
    let (before, mut timed) = (SENT.load(Ordering::Relaxed), world.command("time"));
    timed.args(["-f", "%M"]).arg(built("hrx")).args(["-q", "prepare", url, "--key", "key.pub"]);
    let peak = timed.ok().stderr.trim().parse::<f64>().unwrap() / 1024.0;
    (SENT.load(Ordering::Relaxed) - before, peak)
}

pub fn run() {
    println!(
        "\n| Through the slow server | hrx | Beside | Ratio | Peak memory |\n|---|--:|---|--:|--:|"
    );
    cold();
    scattered();
    one_byte();
    security_update();
}

fn cold() {
    let world = World::new();
    Size::Large.stage(&world);
    let (release, base) = (release(&world, "1.0.0"), serve(&world));
    let url = format!("{base}/{}", release.name());
    let curl = shell(&world, &format!("curl -sfo copy {}", url.replace(".json", ".tar.zst")));
    let peak = moved(&world, &url).1;
    let [ours, curl] = alternate(
        5,
        [Arm::new(prepare(&world, &url)).clearing(world.path("cache")), Arm::new(curl)],
    );
    let size = megabytes(release.read().archive.size);
    println!(
        "| Cold install of {size} | {ours:.0} ms | `curl` of the archive, {curl:.0} ms | {:.2} | {peak:.0} MiB |",
        ours / curl
    );
}

fn scattered() {
    let world = World::new();
    let fill = |shift: u64| {
        for n in 1..=400 {
            world.write(
                format!("stage/{n:03}"),
                [noise(2 * n + n % 2 * shift, 20_000), vec![0; 50_000]].concat(),
            );
        }
    };
    fill(0);
    prepare(&world, release(&world, "1.0.0").location()).env("HRX_CACHE_DIR", "system").ok();
    fill(10_000);
    let url = format!("{}/{}", serve(&world), release(&world, "2.0.0").name());
    let mut cold = prepare(&world, &url);
    cold.env("HRX_SYSTEM_DIR", "none");
    let [update, cold] = alternate(
        11,
        [prepare(&world, &url), cold]
            .map(|command| Arm::new(command).clearing(world.path("cache"))),
    );
    println!(
        "| 200 of 400 small files changed | {update:.0} ms | a cold install, {cold:.0} ms | {:.2} | |",
        update / cold
    );
}

fn one_byte() {
    let world = World::new();
    let mut library = fs::read(compiler_library()).unwrap();
    world.write("stage/libcompiler.so", &library);
    prepare(&world, release(&world, "1.0.0").location()).ok();
    let middle = library.len() / 2;
    library[middle] ^= 1;
    world.write("stage/libcompiler.so", &library);
    let new = release(&world, "2.0.0");
    let ((bytes, peak), whole) =
        (moved(&world, &format!("{}/{}", serve(&world), new.name())), new.read().archive.size);
    println!(
        "| One byte changed in {} | {} | the archive, {} | {:.3} | {peak:.0} MiB |",
        megabytes(library.len() as u64),
        megabytes(bytes),
        megabytes(whole),
        bytes as f64 / whole as f64
    );
}

/// libcrypto, from the oldest version that Debian's archive has to the newest.
fn security_update() {
    let world = World::new();
    let versions =
        shell(&world, "apt-cache madison libssl3 | cut -d'|' -f2 | tr -d ' ' | sort -Vu")
            .ok()
            .stdout;
    let versions: Vec<&str> = versions.lines().collect();
    let [.., old, new] = versions[..] else {
        return println!(
            "| A security update | not run: apt knows only one version of libssl3 | | | |"
        );
    };
    let url = format!("{}/bench.index", serve(&world));
    let mut last = None;
    for (debian, version) in [(old, "1.0.0"), (new, "1.0.1")] {
        let script = format!(
            "apt-get -qq download libssl3={debian}; dpkg-deb -x libssl3_*.deb {version}; rm libssl3_*.deb
             mkdir -p stage; cp {version}/usr/lib/*/libcrypto.so.3 stage; cp stage/libcrypto.so.3 {version}.so"
        );
        shell(&world, &script).ok();
        let release = release(&world, version);
        let mut publish =
            world.bundler(&["publish", release.location(), "--to", "dist", "--secret", "key.sec"]);
        publish
            .args(
                last.iter().flat_map(|(base, _): &(Release, _)| ["--delta-from", base.location()]),
            )
            .ok();
        last = Some((release, moved(&world, &url)));
    }
    let (_, (bytes, peak)) = last.unwrap();
    shell(&world, "zstd -q -19 --patch-from 1.0.0.so 1.0.1.so -o patch").ok();
    let patch = fs::metadata(world.path("patch")).unwrap().len();
    println!(
        "| libcrypto {old} to {new}, with a delta | {} kB in all | `zstd -19 --patch-from`, {} kB | {:.2} | {peak:.0} MiB |",
        bytes / 1000,
        patch / 1000,
        bytes as f64 / patch as f64
    );
}
