//! Which proxy a request goes through, and which login it carries. Both follow curl.

use percent_encoding::percent_decode_str;
use reqwest::{NoProxy, Proxy, Url};

use super::netrc::Netrc;
use crate::error::NetworkFault;
use crate::settings::variable;

/// What a request says of who sends it.
#[derive(Clone)]
pub(super) enum Login {
    /// A user, and perhaps a password.
    Password(String, Option<String>),
    /// The whole value of the `Authorization` header.
    Header(String),
}

impl Login {
    /// Reads the `USER:PASSWORD` of a URL.
    pub(super) fn in_url(text: &str) -> Self {
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        match text.split_once(':') {
            Some((user, password)) => Self::Password(decode(user), Some(decode(password))),
            None => Self::Password(decode(text), None),
        }
    }
}

/// The first of these variables that is set, and its value.
fn first(names: &[&'static str]) -> Option<(&'static str, String)> {
    names.iter().find_map(|name| Some((*name, variable(name)?)))
}

/// The variable that names the proxy for `scheme`, and its value.
pub(super) fn proxy_variable(scheme: &str) -> Option<(&'static str, String)> {
    // HTTP_PROXY is left out, because a CGI client can set it through a header.
    let own: &[&str] =
        if scheme == "https" { &["https_proxy", "HTTPS_PROXY"] } else { &["http_proxy"] };
    first(own).or_else(|| first(&["all_proxy", "ALL_PROXY"]))
}

pub(super) fn proxy(scheme: &str) -> Result<Option<Proxy>, NetworkFault> {
    let Some((name, address)) = proxy_variable(scheme) else {
        return Ok(None);
    };
    let exceptions = first(&["no_proxy", "NO_PROXY"]).map(|(_, list)| list).unwrap_or_default();
    if exceptions == "*" {
        return Ok(None);
    }
    let address = if address.contains("://") { address } else { format!("http://{address}") };
    let schemes = ["http", "https", "socks4", "socks4a", "socks5", "socks5h"];
    let address = Url::parse(&address).ok().filter(|address| schemes.contains(&address.scheme()));
    let proxy = address
        .and_then(|address| Proxy::all(address).ok())
        .ok_or(NetworkFault::InvalidProxy(name))?;
    let exceptions = exceptions.to_ascii_lowercase().replace(char::is_whitespace, ",");
    let exceptions: Vec<&str> = exceptions.split(',').filter(|host| !host.is_empty()).collect();
    Ok(Some(proxy.no_proxy(NoProxy::from_string(&exceptions.join(",")))))
}

/// The login for `next`, which is `first` or a place that it redirected to.
///
/// The login `given` goes only to the first URL's scheme, host and port. Any host may have
/// its own in the netrc file, but gets none over plain HTTP once the request began as HTTPS.
pub(super) fn login(
    first: &Url,
    given: Option<&Login>,
    next: &Url,
    netrc: &Netrc,
) -> Option<Login> {
    let upgraded = first.host() == next.host()
        && first.port().or(next.port()).is_none()
        && next.scheme() == "https";
    if let Some(given) = given.filter(|_| first.origin() == next.origin() || upgraded) {
        return Some(given.clone());
    }
    if first.scheme() == "https" && next.scheme() != "https" {
        return None;
    }
    netrc.login(next.host_str()?).map(|(user, password)| Login::Password(user, password))
}
