//! Strings from a recipe, each checked as it is read so that it is harmless wherever it goes.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::image_name::Reference;

/// A value of the wrong form.
#[derive(Debug, thiserror::Error)]
#[error("{value:?} is not {expected}")]
pub struct FormError {
    value: String,
    expected: &'static str,
}

macro_rules! checked {
    ($(#[$doc:meta])* $name:ident, $expected:literal, $valid:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl TryFrom<String> for $name {
            type Error = FormError;

            fn try_from(value: String) -> Result<Self, FormError> {
                let valid: fn(&str) -> bool = $valid;
                match value.trim() {
                    text if !text.chars().any(char::is_control) && valid(text) => Ok(Self(text.to_owned())),
                    _ => Err(FormError { value, expected: $expected }),
                }
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

fn is_name(text: &str) -> bool {
    text.len() <= 100
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._+-".contains(c))
}

fn is_inner(text: &str) -> bool {
    text.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

checked!(
    /// Safe as a file name and as an argument.
    Name,
    "a name: up to 100 letters, digits and `._+-`, starting with a letter or a digit",
    is_name
);
checked!(
    /// A path that stays inside the directory that it is relative to.
    InnerPath,
    "a relative path with no empty, `.` or `..` part",
    is_inner
);
checked!(
    /// A relative path that may hold `*`, `**`, `?` and `[…]`.
    Pattern,
    "a relative path or pattern with no empty, `.` or `..` part, such as lib/*.so*",
    |text| is_inner(text) && glob::Pattern::new(text).is_ok()
);
checked!(
    /// One line of text.
    Line,
    "one line of text",
    |text| !text.is_empty()
);
checked!(
    /// An address with no login in it, since the recipe is published inside the bundle.
    Url,
    "an http or https address with no login in it (the recipe is published; logins go in ~/.netrc)",
    |text| reqwest::Url::parse(text).is_ok_and(|url| {
        matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none()
    })
);
checked!(
    /// An SPDX licence expression.
    License,
    "an SPDX licence expression, such as \"MIT OR Apache-2.0\" or \"LicenseRef-Proprietary\"",
    |text| spdx::Expression::parse(text).is_ok()
);
checked!(
    /// A package URL.
    Purl,
    "a package URL, such as \"pkg:github/madler/zlib@v1.3.1\"",
    |text| !text.contains(' ')
        && text.strip_prefix("pkg:").and_then(|rest| rest.split_once('/')).is_some_and(|(kind, name)| is_name(kind) && !name.is_empty())
);
checked!(
    /// A CPE name, of version 2.3 or 2.2.
    Cpe,
    "a CPE name, such as \"cpe:2.3:a:zlib:zlib:1.3.1:*:*:*:*:*:*:*\", with all its fields",
    |text| !text.contains(' ')
        && (text.starts_with("cpe:/") || text.starts_with("cpe:2.3:") && text.replace("\\:", "").split(':').count() == 13)
);
checked!(
    /// A version such as `2.34`.
    Dotted,
    "a version made of numbers and dots, such as \"2.34\"",
    |text| text.split('.').all(|part| part.parse::<u32>().is_ok())
);
checked!(
    /// The name of an environment variable.
    Variable,
    "the name of a variable: letters, digits and `_`, not starting with a digit",
    |text| text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
);
checked!(
    /// A package of the Rust registry, as `name@version`.
    Crate,
    "a crate and its version, such as \"zstd-sys@2.0.9\"",
    |text| text.split_once('@').is_some_and(|(name, version)| is_name(name) && semver::Version::parse(version).is_ok())
);
checked!(
    /// An OCI image, as `registry/repository` with a `:tag` or an `@sha256:` digest.
    ImageName,
    "an image with its registry and a tag or digest, such as \"docker.io/library/debian:12\"",
    |text| Reference::parse(text).is_some()
);

impl ImageName {
    /// The parts of the name.
    pub fn reference(&self) -> Reference<'_> {
        Reference::parse(self).expect("an ImageName is checked by parsing it")
    }
}

/// Reads a bundle's version.
pub(super) fn version<'de, D: serde::Deserializer<'de>>(
    from: D,
) -> Result<semver::Version, D::Error> {
    let value = String::deserialize(from)?;
    let expected = "a SemVer version, such as \"1.2.0\" or \"1.2.0-rc.1\"";
    value.trim().parse().map_err(|_| serde::de::Error::custom(FormError { value, expected }))
}

impl Pattern {
    /// Whether the pattern names `path` or a directory above it.
    pub fn covers(&self, path: &std::path::Path) -> bool {
        let options =
            glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
        glob::Pattern::new(self).is_ok_and(|pattern| {
            path.ancestors().any(|path| pattern.matches_path_with(path, options))
        })
    }

    /// The same, but a pattern with no `/` may name a file or directory at any depth.
    pub fn covers_name(&self, path: &std::path::Path) -> bool {
        self.covers(path)
            || !self.contains('/') && path.iter().any(|name| self.covers(name.as_ref()))
    }
}

impl Crate {
    /// The name of the file that cargo downloads.
    pub fn file_name(&self) -> String {
        format!("{}.crate", self.replace('@', "-"))
    }
}

/// The candidate that is closest in spelling to `word`.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // No name is longer, and comparing takes time for each letter.
    let word: String = word.to_lowercase().chars().take(100).collect();
    let closeness = |candidate| {
        strsim::jaro_winkler(&word, candidate)
            + strsim::normalized_damerau_levenshtein(&word, candidate)
    };
    candidates.into_iter().max_by(|a, b| closeness(a).total_cmp(&closeness(b)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_could_be_options_paths_or_commands_are_refused() {
        for bad in ["", "-x", "../a", "a/b", "a b", "$(id)", "a;b", ".", "a\u{1b}[0m", "a,b", "a:b"]
        {
            assert!(Name::try_from(bad.to_owned()).is_err(), "{bad:?}");
        }
        assert_eq!(&*Name::try_from(" libstdc++.so.6 ".to_owned()).unwrap(), "libstdc++.so.6");
    }

    #[test]
    fn a_pattern_covers_what_lies_in_the_directories_that_it_names() {
        let covers = |pattern: &str, path: &str| {
            Pattern::try_from(pattern.to_owned()).unwrap().covers(path.as_ref())
        };
        assert!(covers("lib/*.so*", "lib/libz.so.1"));
        assert!(covers("include", "include/a/b.h"));
        assert!(!covers("lib/*.so", "lib/plugins/a.so"));
    }
}
