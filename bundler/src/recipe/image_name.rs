//! The name of an OCI image, such as `docker.io/library/debian:12`.

use hrx_install::Digest;

/// The parts of an image's name.
pub struct Reference<'a> {
    pub registry: &'a str,
    pub repository: &'a str,
    pub tag: Option<&'a str>,
    digest: Option<Digest>,
}

impl<'a> Reference<'a> {
    /// Reads `registry/repository[:tag][@sha256:digest]`, which must have a tag or a digest.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (name, digest) = match text.split_once("@sha256:") {
            Some((name, hex)) if hex.len() == 64 => (name, Some(hex.parse().ok()?)),
            _ => (text, None),
        };
        let (registry, rest) = name.split_once('/')?;
        let (repository, tag) =
            rest.split_once(':').map_or((rest, None), |(repository, tag)| (repository, Some(tag)));
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:".contains(c))
            && !name.contains("..");
        let hosted = registry.contains(['.', ':']) || registry == "localhost";
        (plain && hosted && (tag.is_some() || digest.is_some())).then_some(Self {
            registry,
            repository,
            tag,
            digest,
        })
    }

    /// The digest, if the name has one.
    pub fn digest(&self) -> Option<Digest> {
        self.digest
    }

    /// The name without its tag and digest.
    pub fn name(&self) -> String {
        format!("{}/{}", self.registry, self.repository)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_needs_a_registry_and_a_tag_or_digest() {
        for bad in [
            "ubuntu:26.04",
            "library/ubuntu:26.04",
            "a.example/ubuntu",
            "a.example/../x:1",
            "a.example/x@sha256:12",
        ] {
            assert!(Reference::parse(bad).is_none(), "{bad}");
        }
        let text = format!("localhost:5000/a/b:1@sha256:{}", Digest::of(""));
        let reference = Reference::parse(&text).unwrap();
        assert_eq!(
            (&*reference.name(), reference.digest),
            ("localhost:5000/a/b", Some(Digest::of("")))
        );
    }
}
