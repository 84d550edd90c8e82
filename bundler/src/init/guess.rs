//! A first name and version for a bundle, from what its source is called and says.

use std::path::Path;

use hrx_install::files::read_limited;
use hrx_install::text;
use semver::Version;

/// What an archive is called: its file's name, after its project's where that is only a tag, as in
/// a forge's `OWNER/PROJECT/archive/…/v1.0.tar.gz`.
pub fn label_of(address: &str) -> String {
    let path = address.split(['?', '#']).next().unwrap_or(address);
    let last = |path: &str| path.rsplit('/').next().unwrap_or(path).to_owned();
    match path.split_once("/archive/") {
        Some((project, _)) if version(&last(path)).is_some() => {
            format!("{}-{}", last(project), last(path))
        }
        _ => last(path),
    }
}

/// The name and the version in a label such as `zlib_1.3.orig.tar.xz`.
pub fn from_label(label: &str) -> (String, Option<String>) {
    let stem = [".orig", ".tar", ".tgz", ".zip"]
        .iter()
        .fold(label, |stem, end| stem.split(end).next().unwrap_or(stem));
    // Debian's names may hold a version of their own, as libusb-1.0_1.0.26 does.
    let separators: &[char] =
        if label.contains(".orig") && stem.contains('_') { &['_'] } else { &['-', '_'] };
    let split = stem
        .match_indices(separators)
        .find_map(|(at, _)| Some((&stem[..at], version(&stem[at + 1..])?)));
    let (name, version) = split.map_or((stem, None), |(name, version)| (name, Some(version)));
    (name.to_lowercase().replace(' ', "-"), version)
}

/// The version in CMake's or Meson's `project(…)`.
pub fn from_project(root: &Path) -> Option<String> {
    ["CMakeLists.txt", "meson.build"].iter().find_map(|file| {
        let bytes = read_limited(&root.join(file), "a build file", 4 << 20).ok()?;
        stated_version(&text::decode(&bytes)?)
    })
}

fn stated_version(script: &str) -> Option<String> {
    let script = script.to_lowercase().replace("project (", "project(");
    let arguments = script.split_once("project(")?.1.split(')').next()?;
    let words = arguments.split(|c: char| c.is_whitespace() || ":,'\"".contains(c));
    version(words.filter(|word| !word.is_empty()).skip_while(|word| *word != "version").nth(1)?)
}

/// The version that `text` starts with, as upstream spells it: without Debian's `.dfsg` or `+ds`.
fn version(text: &str) -> Option<String> {
    let text = text.strip_prefix('v').unwrap_or(text);
    let word = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '.').next()?;
    let parts = word.split('.').take_while(|part| part.starts_with(|c: char| c.is_ascii_digit()));
    let parts: Vec<_> = parts.collect();
    parts.first()?.parse::<u64>().is_ok().then(|| parts.join("."))
}

/// The first three numbers of such a version, filled up with zeros.
pub fn semver(version: &str) -> Option<Version> {
    let number = |part: &str| part.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    let mut numbers = version.split('.').map_while(number).fuse();
    Some(Version::new(numbers.next()?, numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gives_a_name_and_a_version() {
        for (address, expected) in [
            ("pool/main/z/zlib/zlib_1.2.13.dfsg.orig.tar.bz2", "zlib 1.2.13"),
            ("pool/main/h/http-parser/http-parser_2.9+ds.orig.tar.gz", "http-parser 2.9"),
            ("https://example.org/libjpeg-turbo-3.0.1.tgz?download", "libjpeg-turbo 3.0.1"),
            ("https://example.org/me/cJSON/archive/refs/tags/v1.7.15.tar.gz", "cjson 1.7.15"),
            ("https://example.org/openssl-1.1.1w.zip", "openssl 1.1.1w"),
            ("pool/main/libu/libusb-1.0/libusb-1.0_1.0.26.orig.tar.bz2", "libusb-1.0 1.0.26"),
            ("https://example.org/lib-3d.tar.gz", "lib-3d none"),
        ] {
            let (name, version) = from_label(&label_of(address));
            let version = version.unwrap_or("none".into());
            assert_eq!(format!("{name} {version}"), expected);
        }
    }

    #[test]
    fn a_project_states_its_version() {
        let cmake =
            "cmake_minimum_required(VERSION 3.5)\r\nPROJECT (a\r\n VERSION 2.1 LANGUAGES C)";
        let meson = "project('a', 'c', meson_version: '0.50', version : '2.1.0')";
        for script in [cmake, meson] {
            assert_eq!(semver(&stated_version(script).unwrap()), Some(Version::new(2, 1, 0)));
        }
        assert_eq!(stated_version("project(a C)\nset(VERSION 9)"), None);
    }
}
