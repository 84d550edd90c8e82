//! A path or a URL. A URL's login and query are held apart, so that they cannot be printed.

use std::ffi::{OsStr, OsString};
use std::fmt::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

/// Where a file is.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Location {
    Path(PathBuf),
    Url(Url),
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Url {
    /// The scheme, host, port and path.
    pub(crate) public: String,
    /// `USER` or `USER:PASSWORD`, percent-encoded.
    pub(crate) login: Option<String>,
    pub(crate) query: Option<String>,
}

impl Location {
    pub(crate) fn parse(text: impl AsRef<OsStr>) -> Result<Self> {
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
            return Ok(Self::Path(OsString::from_vec(percent_decode(path)).into()));
        }
        if scheme != "http" && scheme != "https" {
            return invalid("its scheme is not supported");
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

    pub(crate) fn is_remote(&self) -> bool {
        matches!(self, Self::Url(_))
    }

    /// The last component.
    pub(crate) fn file_name(&self) -> String {
        match self {
            Self::Path(path) => path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            Self::Url(url) => {
                let last = url.public.rsplit('/').next().unwrap_or_default();
                String::from_utf8_lossy(&percent_decode(last)).into_owned()
            }
        }
    }

    /// The file `name` inside this directory.
    pub(crate) fn join(&self, name: &str) -> Self {
        match self {
            Self::Path(path) => Self::Path(path.join(name)),
            Self::Url(url) => url.in_directory(url.public.trim_end_matches('/'), name),
        }
    }

    /// The file `name` beside this one. The login and the query go with it: the host is the same.
    pub(crate) fn sibling(&self, name: &str) -> Self {
        match self {
            Self::Path(path) => Self::Path(path.with_file_name(name)),
            Self::Url(url) => {
                let directory = url.public.rsplit_once('/').map_or("", |(directory, _)| directory);
                url.in_directory(directory, name)
            }
        }
    }

    /// The same file, with a relative path taken from `base`.
    pub(crate) fn relative_to(self, base: &Path) -> Self {
        match self {
            Self::Path(path) => Self::Path(crate::settings::absolute(&base.join(path))),
            url => url,
        }
    }
}

impl Url {
    fn in_directory(&self, directory: &str, name: &str) -> Location {
        let mut public = format!("{directory}/");
        for byte in name.bytes() {
            if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
                public.push(byte.into());
            } else {
                _ = write!(public, "%{byte:02X}");
            }
        }
        Location::Url(Self { public, ..self.clone() })
    }
}

/// Whether `text` was meant as a URL. As a path it would be printed, login and all.
fn is_mistyped_url(text: &str) -> bool {
    let first = text.split('/').next().unwrap_or_default().to_ascii_lowercase();
    let has_login = first.split_once(':').is_some_and(|(_, rest)| rest.contains('@'));
    let has_scheme = text.contains("://")
        || matches!(first.as_str(), "http" | "https" | "http:" | "https:") && text.contains(':');
    !text.starts_with(['/', '.']) && (has_login || has_scheme)
}

pub(crate) fn percent_decode(text: &str) -> Vec<u8> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let (mut rest, mut bytes) = (text.as_bytes(), Vec::new());
    while let [first, tail @ ..] = rest {
        if let [b'%', high, low, after @ ..] = rest
            && let (Some(high), Some(low)) = (digit(*high), digit(*low))
        {
            bytes.push((high << 4 | low) as u8);
            rest = after;
        } else {
            bytes.push(*first);
            rest = tail;
        }
    }
    bytes
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(f),
            Self::Url(url) => url.public.fmt(f),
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
    fn file_urls_are_paths() {
        assert_eq!(Location::parse("file:///a%20b/c").unwrap(), Location::Path("/a b/c".into()));
    }
}
