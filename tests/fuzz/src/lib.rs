//! Feeds any bytes to one of the installer's readers, through the public API, and checks that
//! what it accepts is what was published. The digests around the bytes are made right, so that
//! the reader behind them is reached.

mod publishing;

use std::fs;
use std::io::Write;
use std::path::{Component, Path, PathBuf};

use hrx::{Bundle, Digest, Request, Settings};
use hrx_install::manifest::{Entry, Frame, Kind, Manifest, layout};
use serde_json::json;

/// A manifest with no entries, and what the `minisign` program made of it.
const SIGNED: &[u8] = include_bytes!("../signed/empty.json");
const SIGNATURE: &[u8] = include_bytes!("../signed/empty.json.minisig");
const KEY: &str = include_str!("../signed/key.pub");

/// Every file's contents.
const CONTENTS: &[u8] = &[b'x'; 700];

/// What reads bytes that a stranger may have written.
#[derive(Clone, Copy, Debug)]
pub enum Reader {
    /// The manifest's JSON.
    Manifest,
    /// The signature's file.
    Signature,
    /// One zstd frame.
    Frame,
    /// The tar inside the frames.
    Tar,
    /// The tar of a schema 1 bundle.
    Schema1,
    /// An index's JSON.
    Index,
    /// A key list's JSON.
    KeyList,
    /// A delta between two tars.
    Delta,
    /// `hrx.toml`.
    Pin,
    /// A path or an address.
    Location,
}

impl Reader {
    /// All of them.
    pub const ALL: [Self; 10] = [
        Self::Manifest,
        Self::Signature,
        Self::Frame,
        Self::Tar,
        Self::Schema1,
        Self::Index,
        Self::KeyList,
        Self::Delta,
        Self::Pin,
        Self::Location,
    ];

    /// Its name in `ci/fuzz` and in `findings/`.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// A scratch directory to publish into and install from.
pub struct Site {
    dir: tempfile::TempDir,
    manifest: Manifest,
    tar: Vec<u8>,
}

fn tar_of(entries: &[Entry]) -> Vec<u8> {
    let mut tar = Vec::new();
    for entry in entries {
        tar.extend(layout::header(entry));
        tar.extend(&CONTENTS[..entry.size() as usize]);
        tar.resize(tar.len().next_multiple_of(512), 0);
    }
    [tar, vec![0; 1024]].concat()
}

fn file(path: &str) -> Entry {
    let kind =
        Kind::File { size: CONTENTS.len() as u64, sha256: Digest::of(CONTENTS), executable: false };
    Entry { path: path.into(), kind }
}

fn compress(tar: &[u8]) -> (Vec<u8>, usize) {
    (zstd::bulk::compress(tar, 1).unwrap(), tar.len())
}

impl Site {
    /// Makes the directory.
    #[expect(clippy::new_without_default, reason = "it has effects that `default` would hide")]
    pub fn new() -> Self {
        let mut manifest = Manifest::parse(SIGNED, "the signed manifest").unwrap();
        manifest.platform = hrx_install::manifest::host_platform();
        manifest.entries = vec![
            Entry { path: "a".into(), kind: Kind::Directory },
            file("a/b"),
            Entry { path: "a/link".into(), kind: Kind::Link { target: "../a/b".into() } },
            file(&"long".repeat(30)),
        ];
        let tar = tar_of(&manifest.entries);
        Self { dir: tempfile::tempdir().unwrap(), manifest, tar }
    }

    /// An input that `reader` accepts.
    pub fn seed(&self, reader: Reader) -> Vec<u8> {
        match reader {
            Reader::Manifest => self.publish(&[compress(&self.tar)]),
            Reader::Signature => SIGNATURE.to_vec(),
            Reader::Frame => compress(&self.tar).0,
            Reader::Tar => [&[100][..], &self.tar].concat(),
            Reader::Schema1 => tar_of(&[file("a"), file(&"long".repeat(30))]),
            Reader::Index => publishing::index().to_bytes(),
            Reader::KeyList => publishing::key_list().to_bytes(),
            Reader::Delta => self.delta(),
            Reader::Pin => publishing::pin().into(),
            Reader::Location => publishing::LOCATION.into(),
        }
    }

    /// Says whether `input` was accepted, and panics if that was wrong.
    pub fn feed(&self, reader: Reader, input: &[u8]) -> bool {
        match reader {
            Reader::Manifest => {
                let Ok(manifest) = Manifest::parse(input, "input") else {
                    return false;
                };
                for entry in &manifest.entries {
                    assert!(
                        Path::new(&entry.path)
                            .components()
                            .all(|part| matches!(part, Component::Normal(_)))
                    );
                }
                self.publish(&[compress(&self.tar)]);
                if let Some(bundle) = self.install(input) {
                    assert_eq!(manifest.entries, self.manifest.entries, "{bundle:?}");
                }
                true
            }
            Reader::Signature => {
                fs::write(self.path("empty.json"), SIGNED).unwrap();
                fs::write(self.path("empty.json.minisig"), input).unwrap();
                let request = self.request("empty.json").key(KEY.parse().unwrap());
                // The signed manifest is for no real platform, which is the next thing checked.
                let accepted = matches!(request.prepare(), Err(hrx::Error::WrongPlatform { .. }));
                let text = String::from_utf8_lossy(input).replace('\0', "");
                assert!(!accepted || text.contains("trusted comment: fuzz"));
                accepted
            }
            Reader::Frame => {
                let accepted =
                    self.install(&self.publish(&[(input.to_vec(), self.tar.len())])).is_some();
                assert!(
                    !accepted || zstd::bulk::decompress(input, self.tar.len()).unwrap() == self.tar
                );
                accepted
            }
            Reader::Tar => {
                // The first byte says where the frames are cut, at any offset.
                let Some((cut, tar)) = input.split_first() else {
                    return false;
                };
                let frames: Vec<_> =
                    tar.chunks(usize::from(*cut) * 16 + 255).map(compress).collect();
                let accepted = self.install(&self.publish(&frames)).is_some();
                assert_eq!(accepted, tar == self.tar);
                accepted
            }
            Reader::Schema1 => self.schema1(input),
            Reader::Index => publishing::read_index(input),
            Reader::KeyList => publishing::read_key_list(input),
            Reader::Delta => self.apply_delta(input),
            Reader::Pin => publishing::read_pin(input),
            Reader::Location => publishing::read_location(input),
        }
    }

    fn schema1(&self, tar: &[u8]) -> bool {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
        encoder.write_all(tar).unwrap();
        let archive = encoder.finish().unwrap();
        fs::write(self.path("archive.tar.gz"), &archive).unwrap();
        let manifest = json!({
            "schema": 1,
            "target": self.manifest.platform,
            "url": "https://example.com/archive.tar.gz",
            "archive_sha256": Digest::of(&archive),
            "files": { "a": Digest::of(CONTENTS), "long".repeat(30): Digest::of(CONTENTS) },
        });
        self.install(manifest.to_string().as_bytes()).is_some()
    }

    /// Writes an archive of these frames, each with its decoded size, and gives its manifest.
    fn publish(&self, frames: &[(Vec<u8>, usize)]) -> Vec<u8> {
        let mut manifest = self.manifest.clone();
        let archive = &mut manifest.archive;
        for (bytes, tar_size) in frames {
            let frame = Frame {
                size: bytes.len() as u64,
                tar_size: *tar_size as u64,
                sha256: Digest::of(bytes),
            };
            (archive.size, archive.tar_size) =
                (archive.size + frame.size, archive.tar_size + frame.tar_size);
            archive.frames.push(frame);
        }
        let bytes: Vec<u8> = frames.iter().flat_map(|(bytes, _)| bytes).copied().collect();
        fs::write(self.path(&archive.file), bytes).unwrap();
        serde_json::to_vec(&manifest).unwrap()
    }

    fn install(&self, manifest: &[u8]) -> Option<Bundle> {
        fs::write(self.path("manifest.json"), manifest).unwrap();
        let request = self.request("manifest.json").sha256(Digest::of(manifest));
        let bundle = request.prepare().ok();
        let count = |dir| fs::read_dir(self.path(dir)).map_or(0, Iterator::count);
        assert_eq!(
            (count("cache/bundles-v1"), count("cache/work-v1")),
            (usize::from(bundle.is_some()), 0)
        );
        if bundle.is_some() {
            fs::remove_dir_all(self.path("cache")).unwrap();
        }
        bundle
    }

    /// With `always_hash`, an installed bundle is read back and compared with its manifest.
    fn request(&self, manifest: &str) -> Request {
        let settings = Settings::from_env().unwrap().offline().always_hash();
        let settings =
            settings.with_cache_dir(self.path("cache")).with_config_dir(self.path("config"));
        Request::new(self.path(manifest)).unwrap().settings(settings)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::{Config, RngSeed, TestRunner};

    use super::*;

    #[test]
    fn each_seed_is_accepted_and_no_change_to_it_does_harm() {
        let site = Site::new();
        for reader in Reader::ALL {
            let seed = site.seed(reader);
            assert!(site.feed(reader, &seed), "{reader:?}");
            assert!(!site.feed(reader, &seed[..seed.len() / 3]), "{reader:?}");
            let config = Config {
                cases: 200,
                rng_seed: RngSeed::Fixed(1),
                failure_persistence: None,
                ..Config::default()
            };
            let edits = prop::collection::vec((any::<Index>(), any::<Option<u8>>()), 1..4);
            let feed = |edits: Vec<(Index, Option<u8>)>| {
                let mut input = seed.clone();
                for (at, byte) in edits {
                    let at = at.index(input.len());
                    input.splice(at..=at, byte);
                }
                site.feed(reader, &input);
                Ok(())
            };
            TestRunner::new(config).run(&edits, feed).unwrap();
        }
    }
}
