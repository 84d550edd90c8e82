//! A first name and version for a bundle, from what its source is called and says.

use std::path::Path;

use hrx::internal::{read_limited, text};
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
pub fn from_label(label: &str) -> (String, Option<Version>) {
    let stem =
        [".tar", ".tgz"].iter().fold(label, |stem, end| stem.split(end).next().unwrap_or(stem));
    let split = stem
        .match_indices(['-', '_'])
        .find_map(|(at, _)| Some((&stem[..at], version(&stem[at + 1..])?)));
    let (name, version) = split.map_or((stem, None), |(name, version)| (name, Some(version)));
    (name.to_lowercase().replace(' ', "-"), version)
}

/// The version in CMake's or Meson's `project(…)`.
pub fn from_project(root: &Path) -> Option<Version> {
    ["CMakeLists.txt", "meson.build"].iter().find_map(|file| {
        let bytes = read_limited(&root.join(file), "a build file", 4 << 20).ok()?;
        stated_version(&text::decode(&bytes)?)
    })
}

fn stated_version(script: &str) -> Option<Version> {
    let script = script.to_lowercase().replace("project (", "project(");
    let arguments = script.split_once("project(")?.1.split(')').next()?;
    let words = arguments.split(|c: char| c.is_whitespace() || ":,'\"".contains(c));
    version(words.filter(|word| !word.is_empty()).skip_while(|word| *word != "version").nth(1)?)
}

/// The numbers that `text` starts with, filled up to three.
fn version(text: &str) -> Option<Version> {
    let parts = text.strip_prefix('v').unwrap_or(text).split(['.', '+', '~', '-']);
    let mut numbers = parts.map_while(|part| part.parse().ok()).fuse();
    Some(Version::new(numbers.next()?, numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gives_a_name_and_a_version() {
        for (address, expected) in [
            ("pool/main/z/zlib/zlib_1.2.13.dfsg.orig.tar.bz2", "zlib 1.2.13"),
            ("pool/main/h/http-parser/http-parser_2.9+ds.orig.tar.gz", "http-parser 2.9.0"),
            ("https://example.org/libjpeg-turbo-3.0.1.tgz?download", "libjpeg-turbo 3.0.1"),
            ("https://example.org/me/cJSON/archive/refs/tags/v1.7.15.tar.gz", "cjson 1.7.15"),
            ("https://example.org/lib-3d.tar.gz", "lib-3d none"),
        ] {
            let (name, version) = from_label(&label_of(address));
            let version = version.map_or("none".into(), |version| version.to_string());
            assert_eq!(format!("{name} {version}"), expected);
        }
    }

    #[test]
    fn a_project_states_its_version() {
        let cmake =
            "cmake_minimum_required(VERSION 3.5)\r\nPROJECT (a\r\n VERSION 2.1 LANGUAGES C)";
        let meson = "project('a', 'c', meson_version: '0.50', version : '2.1.0')";
        for script in [cmake, meson] {
            assert_eq!(stated_version(script), Some(Version::new(2, 1, 0)));
        }
        assert_eq!(stated_version("project(a C)\nset(VERSION 9)"), None);
    }
}
