//! The details that some errors carry.

use std::fmt;

/// Why a request failed.
#[derive(Debug)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's text explains its fields")]
pub enum NetworkFault {
    /// The server or a proxy answered with this HTTP status.
    Status(u16),
    /// Nothing arrived for this many seconds.
    Stalled(u64),
    /// The server's certificate does not lead to a trusted authority.
    UnknownIssuer,
    /// No connection could be made, for this reason.
    Connect(String),
    /// The connection broke, for this reason, and kept breaking.
    Interrupted(String),
    /// The proxy named by this variable cannot be used.
    InvalidProxy(&'static str),
    /// The redirects do not end, or lead to something that is not an HTTP URL.
    Redirect,
    /// The body is in this encoding, and cannot be decoded.
    Encoding(String),
    /// Less than 16 KiB arrived in this many seconds.
    TooSlow(u64),
    /// The server's certificate signs itself, and is not a trusted one.
    SelfSigned,
    /// The server's certificate has expired, or is not valid yet.
    CertificateDate,
    /// The server's certificate is for another host.
    CertificateName,
    /// The TLS handshake failed, for this reason.
    Tls(String),
    /// The server refused, with this status, an address whose query holds a signature.
    Presigned(u16),
    /// The request was redirected to `host`, which refused it with `status`.
    #[non_exhaustive]
    RedirectRefused { host: String, status: u16 },
    /// The registry at this host wants a login, or refuses the one that it was given.
    RegistryDenied(String),
    /// A registry or a credential helper did not keep to its protocol, as this says.
    Registry(String),
}

impl fmt::Display for NetworkFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(value) => write!(f, "the answer was HTTP {value}"),
            Self::Stalled(value) => write!(f, "nothing arrived for {value} s"),
            Self::UnknownIssuer => write!(f, "the server's certificate has an unknown issuer"),
            Self::Connect(value) => write!(f, "{value}"),
            Self::Interrupted(value) => write!(f, "the connection was lost: {value}"),
            Self::InvalidProxy(value) => {
                write!(f, "{value} does not hold an http, https or socks proxy's URL")
            }
            Self::Redirect => write!(f, "its redirects do not lead to a file"),
            Self::Encoding(value) => {
                write!(f, "the body arrived in the encoding {value:?}, and cannot be decoded")
            }
            Self::TooSlow(value) => write!(f, "less than 16 KiB arrived in {value} s"),
            Self::SelfSigned => write!(f, "the server's certificate is self-signed"),
            Self::CertificateDate => {
                write!(f, "the server's certificate is not valid at this date")
            }
            Self::CertificateName => {
                write!(f, "the server's certificate is not for this host's name")
            }
            Self::Tls(value) => write!(f, "no TLS connection could be made: {value}"),
            Self::Presigned(value) => {
                write!(f, "the answer to this presigned address was HTTP {value}")
            }
            Self::RedirectRefused { host, status } => {
                write!(f, "it redirects to {host}, whose answer was HTTP {status}")
            }
            Self::RegistryDenied(value) => write!(f, "the registry {value} denies access"),
            Self::Registry(value) => write!(f, "{value}"),
        }
    }
}

impl std::error::Error for NetworkFault {}

impl NetworkFault {
    pub(super) fn hint(&self) -> &'static str {
        match self {
            Self::Status(401 | 403) => {
                "give a login for this host in the URL or in ~/.netrc; if there is one, it was refused"
            }
            Self::Status(407) | Self::InvalidProxy(_) => {
                "set https_proxy and http_proxy to http://USER:PASSWORD@HOST:PORT"
            }
            Self::Stalled(_) | Self::TooSlow(_) => {
                "try again, raise HRX_HTTP_TIMEOUT, or set HRX_MIRROR to another host"
            }
            Self::UnknownIssuer => {
                "add your CA to the system store (`update-ca-certificates`), or name its PEM file in SSL_CERT_FILE"
            }
            Self::Connect(_) => {
                "check the address, and the http_proxy, https_proxy and no_proxy variables"
            }
            Self::SelfSigned => {
                "if you know it to be the server's, name its PEM file in SSL_CERT_FILE"
            }
            Self::CertificateDate => {
                "check this machine's clock; if that is right, the host's owner must renew the certificate"
            }
            Self::CertificateName => {
                "use a name that the certificate lists in its subjectAltName, or have it issued for this one"
            }
            Self::Tls(_) => {
                "check that the server speaks TLS 1.2 or later on that port; if it speaks plain HTTP, use http://"
            }
            Self::Presigned(_) => {
                "a presigned address is good for one file and for a limited time, and a release is three files: download them side by side and prepare that directory"
            }
            Self::RedirectRefused { .. } => {
                "a login goes only to the host that it was given for, so give that host one of its own in ~/.netrc"
            }
            Self::Redirect => {
                "give the file's final address, or ask the host's owner to mend the redirects"
            }
            Self::RegistryDenied(_) => {
                "check the repository's name, then run `docker login` for that registry with an account that has access"
            }
            Self::Registry(_) => {
                "check the address, and the logins and helpers in ~/.docker/config.json"
            }
            Self::Interrupted(_) => "run the command again; it resumes where it stopped",
            _ => "try again later, or set HRX_MIRROR to another host",
        }
    }
}

/// The rule that a manifest breaks.
#[derive(Debug)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's text explains its fields")]
pub enum ManifestFault {
    /// It is not JSON of the right shape, repeats a key, or is past a limit on lists or nesting.
    Syntax(String),
    /// `field` holds `value`, which breaks `rule`.
    #[non_exhaustive]
    Field { field: &'static str, value: String, rule: &'static str },
    /// This path leaves the bundle.
    PathEscapes(String),
    /// The link at `path` points to `target`, outside the bundle.
    #[non_exhaustive]
    LinkEscapes { path: String, target: String },
    /// The entry at `path` has `problem`.
    #[non_exhaustive]
    Entry { path: String, problem: &'static str },
}

impl fmt::Display for ManifestFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Syntax(value) => write!(f, "{value}"),
            Self::Field { field, value, rule } => write!(f, "{field} is {value:?}, but {rule}"),
            Self::PathEscapes(value) => write!(f, "the path {value:?} leaves the bundle"),
            Self::LinkEscapes { path, target } => {
                write!(f, "the link {path:?} leaves the bundle: it points to {target:?}")
            }
            Self::Entry { path, problem } => write!(f, "the entry {path:?} {problem}"),
        }
    }
}

impl std::error::Error for ManifestFault {}

/// How an archive differs from its manifest.
#[derive(Debug)]
#[non_exhaustive]
pub enum ArchiveFault {
    /// It holds this entry, and the manifest does not.
    Undeclared(String),
    /// The manifest holds this entry, and it does not.
    Missing(String),
    /// This entry has another type, size, mode, target or place.
    Header(String),
    /// This file has another digest.
    Contents(String),
    /// It does not end where the last entry does.
    Ending,
    /// It cannot be decoded to the declared size, for this reason.
    Undecodable(String),
}

impl fmt::Display for ArchiveFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Undeclared(value) => {
                write!(f, "it holds {value:?}, which the manifest does not declare")
            }
            Self::Missing(value) => write!(f, "it lacks {value:?}"),
            Self::Header(value) => write!(f, "the header of {value:?} is not as declared"),
            Self::Contents(value) => {
                write!(f, "the contents of {value:?} do not have the declared digest")
            }
            Self::Ending => write!(f, "it does not end after the last declared entry"),
            Self::Undecodable(value) => {
                write!(f, "it does not unpack to the declared size: {value}")
            }
        }
    }
}

impl std::error::Error for ArchiveFault {}
