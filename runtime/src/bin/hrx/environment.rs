//! `hrx path`, `hrx env` and `hrx exec`: a bundle for programs that are not written in Rust.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use hrx::Bundle;
use hrx_install::bundle::BundleExt;
use hrx_install::error::IoContext;
use hrx_install::prepare::RequestExt;
use hrx_install::text::shell_word;
use hrx_tools::terminal::{self, Outcome};
use rustix::io::{FdFlags, fcntl_setfd};
use serde_json::json;

use crate::Context;

/// Print the bundle's directory, or the file of one of its libraries
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ls \"$(hrx path)/lib\"\n  hrx path --library compiler")]
pub struct PathArgs {
    /// Print the library with this role, soname or file name
    #[arg(long, value_name = "ROLE-OR-SONAME")]
    library: Option<String>,
}

/// Run a program with the bundle's tools and libraries
///
/// The program gets the variables that `hrx env` prints, for every bundle in hrx.toml unless one is
/// named. A pinned bundle is installed first if it is missing, and `gc` keeps it while the program
/// runs. The exit status is the program's, or 127 if it is not found and 126 if it cannot be run.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hrx exec -- python3 train.py")]
pub struct ExecArgs {
    /// The program, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// Print the variables that put the bundle's tools and libraries first, for a POSIX shell
#[derive(clap::Args)]
#[command(after_help = "Example:\n  eval \"$(hrx env)\"")]
pub struct EnvArgs {
    /// Print the variables as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("{} cannot stand in a search path, because of a `:`, `;` or `$` in it, or bytes that are not UTF-8\nhint: set HRX_CACHE_DIR to a plainer path, and prepare again", .0.display())]
struct Unlistable(PathBuf);

pub fn path(args: PathArgs, context: &Context) -> Outcome {
    let Some(name) = args.library else {
        terminal::path(context.request(None)?.open()?.path());
        return Ok(ExitCode::SUCCESS);
    };
    let mut failure = None;
    for request in context.requests(None)? {
        match request.open().and_then(|bundle| bundle.library_path(name.trim())) {
            Ok(path) => {
                terminal::path(&path);
                return Ok(ExitCode::SUCCESS);
            }
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    Err(failure.expect("there is always a request").into())
}

pub fn env(args: EnvArgs, context: &Context) -> Outcome {
    let bundles: Vec<Bundle> =
        context.requests(None)?.iter().map(hrx::Request::open).collect::<Result<_, _>>()?;
    let variables = variables(&bundles)?;
    if args.json {
        let variables: serde_json::Map<_, _> = variables
            .iter()
            .map(|(name, value)| ((*name).into(), value.to_string_lossy().into()))
            .collect();
        terminal::json(&json!({ "format": 1, "variables": variables }));
    } else {
        for (name, value) in variables {
            terminal::out(format_args!("export {name}={}", shell_word(value.display())));
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub fn exec(args: ExecArgs, context: &Context) -> Outcome {
    let bundles: Vec<Bundle> =
        context.requests(None)?.iter().map(RequestExt::resolve).collect::<Result<_, _>>()?;
    for installed in bundles.iter().filter_map(BundleExt::in_store) {
        // The program inherits the lease, and takes this process's place.
        fcntl_setfd(&installed.lease, FdFlags::empty()).doing("keep", &installed.files())?;
    }
    let program = &args.command[0];
    let error = Command::new(program).args(&args.command[1..]).envs(variables(&bundles)?).exec();
    terminal::error(format_args!(
        "cannot run {}: {error}\nhint: check the program's name; the bundle's own are in `$(hrx path)/bin`",
        program.display()
    ));
    Ok(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 }.into())
}

/// Each search path to which `bundles` add something, with their directories first.
fn variables(bundles: &[Bundle]) -> Result<Vec<(&'static str, OsString)>, Unlistable> {
    let inside = |names: &[&str]| -> Vec<PathBuf> {
        let dirs =
            bundles.iter().flat_map(|bundle| names.iter().map(|name| bundle.path().join(name)));
        dirs.filter(|dir| dir.is_dir()).collect()
    };
    let libraries = bundles.iter().flat_map(|bundle| {
        let loaded = bundle.libraries().iter().filter(|library| library.is_loaded_with_bundle());
        loaded.filter_map(|library| bundle.path().join(&library.path).parent().map(Path::to_owned))
    });
    let roots = Vec::from_iter(bundles.iter().map(|bundle| bundle.path().to_owned()));
    let additions = [
        ("PATH", inside(&["bin"])),
        ("LD_LIBRARY_PATH", libraries.chain(inside(&["lib", "lib64"])).collect()),
        ("PKG_CONFIG_PATH", inside(&["lib/pkgconfig", "lib64/pkgconfig", "share/pkgconfig"])),
        ("CMAKE_PREFIX_PATH", roots),
    ];
    let mut variables = Vec::new();
    for (name, own) in additions.into_iter().filter(|(_, own)| !own.is_empty()) {
        let is_plain = |dir: &Path| {
            dir.to_str().is_some_and(|text| !text.contains([':', ';']))
                && !hrx_install::loader::would_expand(dir)
        };
        if let Some(dir) = own.iter().find(|dir| !is_plain(dir)) {
            return Err(Unlistable(dir.clone()));
        }
        // An empty part would mean the working directory.
        let old = std::env::var_os(name).filter(|old| !old.is_empty());
        let mut dirs: Vec<OsString> = Vec::new();
        for dir in own
            .into_iter()
            .chain(old.iter().flat_map(std::env::split_paths))
            .map(PathBuf::into_os_string)
        {
            if !dirs.contains(&dir) {
                dirs.push(dir);
            }
        }
        variables.push((name, dirs.join(":".as_ref())));
    }
    Ok(variables)
}
