//! Which proxy a request goes through, and which login it carries. Both follow curl.

use reqwest::{NoProxy, Proxy, Url};

use crate::error::NetworkFault;
use crate::location::percent_decode;
use crate::settings::{path, variable};
use crate::{files, text};

pub(super) fn proxy(scheme: &str) -> Result<Option<Proxy>, NetworkFault> {
    let first =
        |names: &[&'static str]| names.iter().find_map(|name| Some((*name, variable(name)?)));
    // HTTP_PROXY is left out, because a CGI client can set it through a header.
    let own: &[&str] =
        if scheme == "https" { &["https_proxy", "HTTPS_PROXY"] } else { &["http_proxy"] };
    let Some((name, address)) = first(own).or_else(|| first(&["all_proxy", "ALL_PROXY"])) else {
        return Ok(None);
    };
    let exceptions = first(&["no_proxy", "NO_PROXY"]).map(|(_, list)| list).unwrap_or_default();
    if exceptions == "*" {
        return Ok(None);
    }
    let address = if address.contains("://") { address } else { format!("http://{address}") };
    let address =
        Url::parse(&address).ok().filter(|address| matches!(address.scheme(), "http" | "https"));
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
pub(super) fn login(
    first: &Url,
    given: Option<&str>,
    next: &Url,
) -> Option<(String, Option<String>)> {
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
    let netrc = path("NETRC").or_else(|| Some(std::env::home_dir()?.join(".netrc")))?;
    let netrc = text::decode(&files::read_limited(&netrc, "a netrc file", 1 << 20).ok()?)?;
    let lines: Vec<&str> = text::lines(&netrc).filter(|line| !line.starts_with('#')).collect();
    let host = next.host_str()?;
    // A `default` entry has no name and is passed over: it would go to any host at all.
    let mut machines = netrc_rs::Netrc::parse(lines.join("\n"), true).ok()?.machines.into_iter();
    let machine = machines.find(|machine| {
        machine.name.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(host))
    })?;
    Some((machine.login.unwrap_or_default(), machine.password))
}
