//! A path, a URL, or a place in an OCI registry.
//!
//! A URL's login and query are held apart, so that they cannot be printed.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::Digest;
use crate::error::{Error, Result};
use crate::files::absolute;

/// What is escaped in a file's name when it becomes part of a URL.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Where a file is.
#[derive(Clone, PartialEq, Eq)]
pub enum Location {
    /// On this machine.
    Path(PathBuf),
    /// On an HTTP server.
    Url(Url),
    /// In a registry.
    Oci(Oci),
}

/// `oci://HOST/REPOSITORY`, perhaps with a tag, and perhaps narrowed to one file there.
#[derive(Clone, PartialEq, Eq)]
pub struct Oci {
    /// The registry's host, with its port.
    pub host: String,
    /// The repository.
    pub repository: String,
    /// The tag or digest of the one artifact to look in. Without it, the file's name decides.
    pub reference: Option<String>,
    /// The file's name, or nothing for the repository itself.
    pub file: String,
    /// The file's digest, by which it can be fetched with no look at an artifact.
    pub blob: Option<Digest>,
}

/// An HTTP or HTTPS address.
#[derive(Clone, PartialEq, Eq)]
pub struct Url {
    /// The scheme, host, port and path.
    pub(crate) public: String,
    /// `USER` or `USER:PASSWORD`, percent-encoded.
    pub(crate) login: Option<String>,
    pub(crate) query: Option<String>,
}

impl Location {
    /// Reads a path, or a `file`, `http`, `https` or `oci` URL.
    pub fn parse(text: impl AsRef<OsStr>) -> Result<Self> {
        let invalid = |reason| Err(Error::InvalidLocation { reason });
        let Some(text) = text.as_ref().to_str().map(str::trim) else {
            return Ok(Self::Path(text.as_ref().into()));
        };
        let is_scheme =
            |scheme: &str| scheme.chars().all(|c| c.is_ascii_alphanumeric() || c == '+');
        let Some((scheme, rest)) = text.split_once("://").filter(|(scheme, _)| is_scheme(scheme))
        else {
            return if text.is_empty() {
                invalid("it is empty")
            } else if is_mistyped_url(text) {
                invalid("it looks like a URL, but does not start with http:// or https://")
            } else {
                Ok(Self::Path(text.into()))
            };
        };
        let scheme = scheme.to_ascii_lowercase();
        if scheme == "file" {
            let path = rest.strip_prefix("localhost").unwrap_or(rest);
            return Ok(Self::Path(OsString::from_vec(percent_decode_str(path).collect()).into()));
        }
        if scheme == "oci" {
            return Oci::parse(rest).map(Self::Oci);
        }
        if scheme != "http" && scheme != "https" {
            return invalid("its scheme is not supported");
        }
        if login_is_cut_short(rest) {
            return invalid("its login seems to hold a `/`, `?` or `#`");
        }
        let rest = rest.split_once('#').map_or(rest, |(rest, _)| rest);
        let (rest, query) =
            rest.split_once('?').map_or((rest, None), |(rest, query)| (rest, Some(query)));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (login, host) = authority
            .rsplit_once('@')
            .map_or((None, authority), |(login, host)| (Some(login), host));
        let after_address = host.rsplit_once(']').map_or(host, |(_, rest)| rest);
        let port = after_address.split_once(':').map(|(_, port)| port);
        if host.is_empty() || port.is_some_and(|port| port.parse::<u16>().is_err()) {
            return invalid("its host or port is malformed");
        }
        let path = if path.is_empty() { "/" } else { path };
        Ok(Self::Url(Url {
            public: format!("{scheme}://{host}{path}"),
            login: login.map(str::to_owned),
            query: query.map(str::to_owned),
        }))
    }

    /// Whether reading it takes the network.
    pub fn is_remote(&self) -> bool {
        !matches!(self, Self::Path(_))
    }

    /// The last component.
    pub fn file_name(&self) -> String {
        match self {
            Self::Path(path) => path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            Self::Url(url) => {
                let last = url.public.rsplit('/').next().unwrap_or_default();
                percent_decode_str(last).decode_utf8_lossy().into_owned()
            }
            Self::Oci(oci) => oci.file.clone(),
        }
    }

    /// The file `name` inside this directory or repository.
    pub fn join(&self, name: &str) -> Self {
        match self {
            Self::Path(path) => Self::Path(path.join(name)),
            Self::Url(url) => url.in_directory(url.public.trim_end_matches('/'), name),
            Self::Oci(oci) => Self::Oci(Oci { file: name.to_owned(), blob: None, ..oci.clone() }),
        }
    }

    /// The file `name` beside this one. The login and the query go with it: the host is the same.
    pub fn sibling(&self, name: &str) -> Self {
        match self {
            Self::Path(path) => Self::Path(path.with_file_name(name)),
            Self::Url(url) => {
                let directory = url.public.rsplit_once('/').map_or("", |(directory, _)| directory);
                url.in_directory(directory, name)
            }
            Self::Oci(_) => self.join(name),
        }
    }

    /// The same file, whose digest is known.
    pub(crate) fn with_digest(&self, digest: Option<Digest>) -> Self {
        match self {
            Self::Oci(oci) => Self::Oci(Oci { blob: digest, ..oci.clone() }),
            other => other.clone(),
        }
    }

    /// The same file, with a relative path taken from `base`.
    pub(crate) fn relative_to(self, base: &Path) -> Self {
        match self {
            Self::Path(path) => Self::Path(absolute(&base.join(path))),
            remote => remote,
        }
    }

    /// The text that a user would give for it, with no login and no query.
    pub fn address(&self) -> String {
        match self {
            Self::Oci(_) => self.join("").to_string(),
            other => other.to_string(),
        }
    }
}

impl Url {
    fn in_directory(&self, directory: &str, name: &str) -> Location {
        let public = format!("{directory}/{}", utf8_percent_encode(name, RESERVED));
        Location::Url(Self { public, ..self.clone() })
    }
}

impl Oci {
    /// Reads `HOST/REPOSITORY`, with `:TAG` or `@sha256:DIGEST` after it or neither.
    fn parse(text: &str) -> Result<Self> {
        let (host, rest) = text.trim_end_matches('/').split_once('/').unwrap_or((text, ""));
        let (repository, reference) = match rest.split_once('@').or_else(|| rest.split_once(':')) {
            Some((repository, reference)) => (repository, Some(reference)),
            None => (rest, None),
        };
        let repository = repository.split(':').next().unwrap_or_default();
        let made_of = |text: &str, marks: &str| {
            text.starts_with(|c| c != '.')
                && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        };
        let is_valid = made_of(host, ".-:[]")
            && repository.split('/').all(|part| made_of(part, "._-"))
            && !repository.contains(char::is_uppercase)
            && reference.is_none_or(|reference| made_of(reference, "._-:"));
        if !is_valid || login_is_cut_short(text) {
            return Err(Error::InvalidLocation {
                reason: "a registry's address is oci://HOST/REPOSITORY, in lower case and with no login, which comes from `docker login`",
            });
        }
        Ok(Self {
            host: host.to_ascii_lowercase(),
            repository: repository.to_owned(),
            reference: reference.map(str::to_owned),
            file: String::new(),
            blob: None,
        })
    }
}

/// Whether what stands as the host in `rest`, a URL after its `://`, is really the start of a login
/// that holds a `/`, `?` or `#`. Such a "host" has no dot, and a real one follows the `@`.
fn login_is_cut_short(rest: &str) -> bool {
    let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let Some((before, after)) = tail.rsplit_once('@') else {
        return false;
    };
    let host = authority.split(':').next().unwrap_or_default();
    let next = after.split('/').next().unwrap_or_default();
    let is_host = authority.contains('@') || host.contains(['.', '[']) || host == "localhost";
    // Paths such as `pkg@1.2.0/`, `pkg@latest/` and `/@scope/` are common.
    let is_address =
        next.split(':').next().is_some_and(|ip| ip.parse::<std::net::Ipv4Addr>().is_ok());
    let is_version = next.trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit());
    let is_scope = before.ends_with('/') && !next.contains(['.', ':']);
    let is_path =
        is_version && !is_address || is_scope || next == "latest" || next.starts_with("sha256:");
    !is_host && !is_path
}

/// An address of any scheme as it may be shown: with no login and no query.
pub fn redact(address: &str) -> String {
    let Some((scheme, rest)) = address.split_once("://") else {
        return address.to_owned();
    };
    let login_within = match login_is_cut_short(rest) {
        true => rest.len(),
        false => rest.find(['/', '?', '#']).unwrap_or(rest.len()),
    };
    let rest = &rest[rest[..login_within].rfind('@').map_or(0, |at| at + 1)..];
    format!("{scheme}://{}", rest.split('?').next().unwrap_or(rest))
}

/// Whether `text` was meant as a URL. As a path it would be printed, login and all.
fn is_mistyped_url(text: &str) -> bool {
    let first = text.split('/').next().unwrap_or_default().to_ascii_lowercase();
    let has_login = first.split_once(':').is_some_and(|(_, rest)| rest.contains('@'));
    let has_scheme = text.contains("://")
        || matches!(first.as_str(), "http" | "https" | "http:" | "https:") && text.contains(':');
    !text.starts_with(['/', '.']) && (has_login || has_scheme)
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(f),
            Self::Url(url) => url.public.fmt(f),
            Self::Oci(Oci { host, repository, reference, file, .. }) => {
                write!(f, "oci://{host}/{repository}")?;
                match reference {
                    Some(digest) if digest.contains(':') => write!(f, "@{digest}")?,
                    Some(tag) => write!(f, ":{tag}")?,
                    None => {}
                }
                if file.is_empty() { Ok(()) } else { write!(f, " ({file})") }
            }
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_never_shown() {
        let url = Location::parse(" HTTPS://me:p@ss@[::1]:8/a/b%2B1.json?token=x#y\r\n").unwrap();
        assert_eq!(format!("{url:?}"), "https://[::1]:8/a/b%2B1.json");
        assert_eq!(url.file_name(), "b+1.json");
        let Location::Url(sibling) = url.sibling("c d") else { panic!() };
        assert_eq!(sibling.public, "https://[::1]:8/a/c%20d");
        assert_eq!(sibling.login.as_deref(), Some("me:p@ss"));
        assert_eq!(sibling.query.as_deref(), Some("token=x"));
        for url in ["https://me:hunter/2@host/a", "ftp://me:hunter2@host/a"] {
            assert!(!Location::parse(url).unwrap_err().to_string().contains("hunter"));
        }
    }

    #[test]
    fn a_login_that_holds_a_slash_is_not_taken_for_a_host() {
        for url in [
            "https://hunter/2@example.com/a",
            "https://me:12/hunter@10.0.0.1/a",
            "https://hunter?2@mirror/a",
            "https://hunter/@example.com/a",
        ] {
            assert!(!Location::parse(url).unwrap_err().to_string().contains("hunter"));
            assert!(!redact(url).contains("hunter"), "{url}");
        }
        for url in ["http://mirror/pkg@1.2.0/a", "http://mirror/@scope/a", "http://a.example/b@c"] {
            assert_eq!(Location::parse(url).unwrap().to_string(), url);
            assert_eq!(redact(&format!("{url}?token=1")), url);
        }
    }

    #[test]
    fn a_registrys_address_has_a_repository_and_no_login() {
        let digest = format!("oci://h:5/a/b@sha256:{}", Digest::of(""));
        for good in ["oci://h/a", "oci://h:5/a/b:1.0", &digest] {
            assert_eq!(Location::parse(good).unwrap().join("x").address(), good);
        }
        for bad in ["oci://h", "oci://h/A", "oci://h/../a", "oci://me:hunter@h/a", "oci://h/a?x"] {
            assert!(!Location::parse(bad).unwrap_err().to_string().contains("hunter"));
        }
    }

    #[test]
    fn file_urls_are_paths() {
        assert_eq!(Location::parse("file:///a%20b/c").unwrap(), Location::Path("/a b/c".into()));
    }
}
