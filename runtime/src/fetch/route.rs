//! Which proxy a request goes through, and which login it carries. Both follow curl.

use reqwest::{NoProxy, Proxy, Url};

use super::netrc::{Login, Netrc};
use crate::error::NetworkFault;
use crate::location::percent_decode;
use crate::settings::variable;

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

/// The user and password for `next`, which is `first` or a place that it redirected to.
///
/// The login `given` in the URL goes only to that URL's scheme, host and port. Any host may have
/// its own in the netrc file, but gets none over plain HTTP once the request began as HTTPS.
pub(super) fn login(first: &Url, given: Option<&str>, next: &Url, netrc: &Netrc) -> Option<Login> {
    let upgraded = first.host() == next.host()
        && first.port().or(next.port()).is_none()
        && next.scheme() == "https";
    if let Some(given) = given.filter(|_| first.origin() == next.origin() || upgraded) {
        let decode = |part: &str| String::from_utf8_lossy(&percent_decode(part)).into_owned();
        let (user, password) =
            given.split_once(':').map_or((given, None), |(user, password)| (user, Some(password)));
        return Some((decode(user), password.map(decode)));
    }
    if first.scheme() == "https" && next.scheme() != "https" {
        return None;
    }
    netrc.login(next.host_str()?)
}
