//! The rules that a manifest must keep before any of it touches a disk.

use std::collections::BTreeSet;

use super::{Archive, Entry, Kind, Manifest, dotted, find};
use crate::error::ManifestFault;
use crate::limits;

type Checked<T = ()> = Result<T, ManifestFault>;

/// How many links one path may pass through, as in Linux.
const LINK_HOPS: usize = 40;

fn require(holds: bool, field: &'static str, value: impl ToString, rule: &'static str) -> Checked {
    match holds {
        true => Ok(()),
        false => Err(ManifestFault::Field { field, value: shorten(&value.to_string()), rule }),
    }
}

fn shorten(text: &str) -> String {
    text.chars().take(200).collect()
}

fn bad_entry<T>(path: &str, problem: &'static str) -> Checked<T> {
    Err(ManifestFault::Entry { path: shorten(path), problem })
}

/// Checks a name that goes into file names, URLs and suggested commands.
pub fn check_name(field: &'static str, name: &str) -> Checked {
    let plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._+-".contains(c));
    let rule =
        "it must start with a letter or digit, and hold at most 240 letters, digits and `._+-`";
    require(plain && name.len() <= 240, field, name, rule)
}

pub(super) fn check_manifest(manifest: &Manifest) -> Checked {
    check_name("the name", &manifest.name)?;
    check_name("the platform", &manifest.platform)?;
    check_name("the release's file name", &manifest.stem())?;
    check_entries(&manifest.entries)?;
    for floor in [&manifest.host.glibc, &manifest.host.glibcxx].into_iter().flatten() {
        require(
            dotted(floor).is_some(),
            "a host version",
            floor,
            "it must be numbers with dots between",
        )?;
    }
    let words = manifest
        .libraries
        .iter()
        .flat_map(|library| [&library.role, &library.abi, &library.soname]);
    let versions =
        manifest.host.versions.iter().flat_map(|(soname, names)| names.iter().chain([soname]));
    for word in
        words.flatten().chain(&manifest.targets).chain(&manifest.host.sonames).chain(versions)
    {
        let plain = word.len() <= 255 && !word.contains(char::is_control);
        require(plain, "a role, ABI, soname or target", word, "it must be one short line")?;
    }
    let mut earlier = BTreeSet::new();
    for library in &manifest.libraries {
        if manifest.file(&library.path).is_none()
            || find(&manifest.entries, &library.path).is_none()
        {
            return bad_entry(
                &library.path,
                "is listed as a library, but is no file of the bundle",
            );
        }
        if !library.needs.iter().all(|need| earlier.contains(need)) {
            return bad_entry(
                &library.path,
                "needs a library that is not before it in the load order",
            );
        }
        library.aliases.iter().chain(&library.finds).try_for_each(|path| check_path(path))?;
        earlier.insert(&library.path);
    }
    match manifest.schema {
        1 => Ok(()),
        _ => check_archive(&manifest.archive),
    }
}

fn check_archive(archive: &Archive) -> Checked {
    check_name("the archive's file name", &archive.file)?;
    for frame in &archive.frames {
        let rule = "a frame holds from 1 byte to 16 MiB";
        require(
            (1..=limits::FRAME).contains(&frame.tar_size),
            "a frame's tar_size",
            frame.tar_size,
            rule,
        )?;
        require(
            (1..=limits::PACKED_FRAME).contains(&frame.size),
            "a frame's size",
            frame.size,
            rule,
        )?;
    }
    let rule = "its frames add up to another size";
    let size: u64 = archive.frames.iter().map(|frame| frame.size).sum();
    let tar_size: u64 = archive.frames.iter().map(|frame| frame.tar_size).sum();
    require(size == archive.size, "the archive's size", archive.size, rule)?;
    require(tar_size == archive.tar_size, "the archive's tar_size", archive.tar_size, rule)
}

/// Checks that `entries` are within the limits, sorted, form a tree, and that no path or link leaves it.
pub fn check_entries(entries: &[Entry]) -> Checked {
    let count = entries.len();
    require(count <= limits::ITEMS, "the number of entries", count, "the limit is 100000")?;
    let size = entries.iter().map(Entry::size).fold(0, u64::saturating_add);
    require(size <= limits::UNPACKED, "the size of all files", size, "the limit is 256 GiB")?;
    entries.iter().try_for_each(|entry| check_path(&entry.path))?;
    for pair in entries.windows(2) {
        if pair[0].path == pair[1].path {
            return bad_entry(&pair[1].path, "is declared twice");
        } else if pair[0].path > pair[1].path {
            return bad_entry(&pair[1].path, "is out of order");
        }
    }
    for Entry { path, kind } in entries {
        // A parent that is a real directory is what keeps a write from passing through a link.
        if let Some((parent, _)) = path.rsplit_once('/')
            && find(entries, parent).is_none_or(|parent| parent.kind != Kind::Directory)
        {
            return bad_entry(path, "is not inside a declared directory");
        }
        if let Kind::Link { target } = kind
            && (target.is_empty()
                || target.len() > limits::PATH
                || target.contains(char::is_control))
        {
            return bad_entry(
                path,
                "has a target that is empty, over 1024 bytes, or holds control characters",
            );
        }
    }
    let mut links = entries.iter().filter(|entry| matches!(entry.kind, Kind::Link { .. }));
    links.try_for_each(|link| resolve(entries, &link.path).map(drop))
}

fn check_path(path: &str) -> Checked {
    let parts = || path.split('/');
    if path.starts_with('/') || parts().any(|part| part == "..") {
        Err(ManifestFault::PathEscapes(shorten(path)))
    } else if parts().any(|part| part.is_empty() || part == ".") {
        bad_entry(path, "has an empty or `.` component")
    } else if path.contains(char::is_control) {
        bad_entry(path, "holds a control character")
    } else if parts().count() > limits::DEPTH {
        bad_entry(path, "is deeper than the limit of 64 levels")
    } else if path.len() > limits::PATH || parts().any(|part| part.len() > 255) {
        bad_entry(path, "is longer than the limit of 1024 bytes, or 255 a component")
    } else {
        Ok(())
    }
}

/// Follows the links in `path` as the kernel would, and fails if that leaves the bundle.
pub fn resolve(entries: &[Entry], path: &str) -> Checked<String> {
    let escapes =
        |target: &str| ManifestFault::LinkEscapes { path: shorten(path), target: shorten(target) };
    let mut ahead: Vec<&str> = path.rsplit('/').collect();
    let (mut reached, mut hops, mut followed) = (String::new(), 0, path);
    while let Some(part) = ahead.pop() {
        match part {
            "" | "." => {}
            ".." if reached.is_empty() => return Err(escapes(followed)),
            ".." => reached.truncate(reached.rfind('/').unwrap_or(0)),
            _ => {
                let parent = reached.len();
                if parent > 0 {
                    reached.push('/');
                }
                reached.push_str(part);
                if let Some(Entry { kind: Kind::Link { target }, .. }) = find(entries, &reached) {
                    if target.starts_with('/') {
                        return Err(escapes(target));
                    }
                    hops += 1;
                    ahead.extend(target.rsplit('/'));
                    if hops > LINK_HOPS {
                        return bad_entry(path, "is a link in a loop");
                    }
                    reached.truncate(parent);
                    followed = if hops == 1 { target } else { followed };
                }
            }
        }
    }
    Ok(reached)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `a/` is a directory, `a=b` a link, and anything else a file.
    fn check(spec: &[&str]) -> Result<(), String> {
        let entry = |spec: &&str| match (spec.strip_suffix('/'), spec.split_once('=')) {
            (_, Some((path, target))) => {
                Entry { path: path.into(), kind: Kind::Link { target: target.into() } }
            }
            (Some(path), _) => Entry { path: path.into(), kind: Kind::Directory },
            _ => Entry {
                path: spec.to_string(),
                kind: Kind::File { size: 0, sha256: crate::Digest::of(""), executable: false },
            },
        };
        check_entries(&spec.iter().map(entry).collect::<Vec<_>>())
            .map_err(|fault| fault.to_string())
    }

    #[test]
    fn links_may_wander_inside() {
        check(&["a/", "a/up=..", "a/x", "b=a/up/a/./x", "dangling=a/nothing"]).unwrap();
    }

    #[test]
    fn every_way_out_is_refused() {
        for (spec, message) in [
            (&["../x"][..], "leaves the bundle"),
            (&["/x"], "leaves the bundle"),
            (&["a=/etc"], "leaves the bundle"),
            (&["a=../x"], "leaves the bundle"),
            (&["a=.", "b=a/.."], "leaves the bundle"),
            (&["a/", "a/up=..", "b=a/up/../x"], "leaves the bundle"),
            (&["a=b", "a/x", "b/"], "not inside a declared directory"),
            (&["a=b", "b=a"], "loop"),
            (&["a", "a"], "twice"),
            (&["b", "a"], "out of order"),
            (&["a\u{1b}[2J"], "control"),
            (&["a//b"], "empty"),
        ] {
            assert!(check(spec).unwrap_err().contains(message), "{spec:?}");
        }
    }
}
