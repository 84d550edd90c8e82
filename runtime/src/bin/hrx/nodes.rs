//! The device nodes that GPU and NPU libraries open, and what mends each when it cannot be opened.

use std::fs::{self, OpenOptions};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use hrx_install::text::shell_word;

pub struct Kind {
    dir: &'static str,
    prefix: &'static str,
    /// The kernel module that makes these nodes on AMD hardware.
    module: &'static str,
}

pub const KFD: Kind = Kind { dir: "/dev", prefix: "kfd", module: "amdgpu" };
pub const RENDER: Kind = Kind { dir: "/dev/dri", prefix: "renderD", module: "amdgpu" };
pub const ACCEL: Kind = Kind { dir: "/dev/accel", prefix: "accel", module: "amdxdna" };

pub enum State {
    Usable,
    Absent { mend: String },
    Refused { why: String, mend: String },
}

impl Kind {
    /// The state of each node of this kind, or one `Absent`.
    pub fn examine(&self) -> Vec<(PathBuf, State)> {
        let children = fs::read_dir(self.dir).into_iter().flatten().flatten();
        let is_node = |name: &str| {
            name.strip_prefix(self.prefix)
                .is_some_and(|number| number.chars().all(|c| c.is_ascii_digit()))
        };
        let mut nodes: Vec<PathBuf> = children
            .filter(|child| child.file_name().to_str().is_some_and(is_node))
            .map(|child| child.path())
            .collect();
        nodes.sort();
        if nodes.is_empty() {
            let (path, passed) = match self.dir {
                "/dev" => (Path::new(self.dir).join(self.prefix), format!("/dev/{}", self.prefix)),
                dir => (Path::new(dir).join(format!("{}*", self.prefix)), dir.to_owned()),
            };
            let mend = format!(
                "run `sudo modprobe {}`; in a container, start it with `--device {passed}`",
                self.module
            );
            return vec![(path, State::Absent { mend })];
        }
        nodes.into_iter().map(|node| (node.clone(), state(&node))).collect()
    }
}

fn state(node: &Path) -> State {
    let Err(error) = OpenOptions::new().read(true).write(true).open(node) else {
        return State::Usable;
    };
    let denied = fs::metadata(node).ok().filter(|_| error.kind() == ErrorKind::PermissionDenied);
    let Some(meta) = denied else {
        return State::Refused {
            why: error.to_string(),
            mend: "look for the driver's complaint with `sudo dmesg`".into(),
        };
    };
    let group = group_name(meta.gid());
    let mend = if meta.mode() & 0o060 == 0o060 && meta.gid() != 0 {
        let (name, number) = (shell_word(&group), meta.gid());
        format!(
            "run `sudo usermod -aG {name} \"$USER\"` and log in again; in a container, start it with `--group-add {number}`"
        )
    } else {
        let node = shell_word(node.display());
        format!(
            "run `sudo chgrp render {node} && sudo chmod 660 {node} && sudo usermod -aG render \"$USER\"` and log in again"
        )
    };
    State::Refused {
        why: format!("permission is denied (group {group}, mode {:o})", meta.mode() & 0o777),
        mend,
    }
}

fn group_name(gid: u32) -> String {
    let (number, groups) = (gid.to_string(), fs::read_to_string("/etc/group").unwrap_or_default());
    let line = groups.lines().find(|line| line.split(':').nth(2) == Some(&number));
    line.and_then(|line| line.split(':').next()).map_or(number.clone(), str::to_owned)
}
