//! Which proxy leads to an API server, by kubectl's rules.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, ensure};
use http::Uri;
use ipnet::IpNet;

/// The kubeconfig's `proxy_url` always holds. A proxy from the environment spares loopback and `NO_PROXY`.
pub(super) fn choose(
    server: &Uri,
    proxy_url: Option<&str>,
    variable: impl Fn(&str) -> Option<String>,
) -> anyhow::Result<Option<Uri>> {
    if let Some(url) = proxy_url.filter(|url| !url.is_empty()) {
        return parse(url, "`proxy-url`").map(Some);
    }
    let in_either_case = |name: &str| {
        [name, &name.to_lowercase()].into_iter().find_map(|name| variable(name).filter(|value| !value.is_empty()))
    };
    let (name, default_port) =
        if server.scheme_str() == Some("http") { ("HTTP_PROXY", 80) } else { ("HTTPS_PROXY", 443) };
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let port = server.port_u16().unwrap_or(default_port);
    let no_proxy = in_either_case("NO_PROXY").unwrap_or_default().to_lowercase();
    let is_direct = is_loopback(&host) || no_proxy.split(',').any(|entry| covers(entry.trim(), &host, port));
    in_either_case(name).filter(|_| !is_direct).map(|url| parse(&url, name)).transpose()
}

/// No error quotes the URL, since it may hold a password.
fn parse(url: &str, source: &str) -> anyhow::Result<Uri> {
    let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
    let url: Uri = url.parse().with_context(|| format!("{source} is no URL"))?;
    let is_socks = matches!(url.scheme_str(), Some("socks5" | "socks5h"));
    let is_http = matches!(url.scheme_str(), Some("http" | "https"));
    ensure!(is_http || is_socks, "{source} must begin with http://, https:// or socks5://");
    // kube would drop the password, and take port 80.
    let is_bare = url.port().is_some() && url.authority().is_some_and(|authority| !authority.as_str().contains('@'));
    ensure!(is_http || is_bare, "{source} names a SOCKS proxy, which must have a port and no password");
    Ok(url)
}

pub(crate) fn is_loopback(host: &str) -> bool {
    let host = host.trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.to_canonical().is_loopback())
}

/// Whether one entry of `NO_PROXY` means this server.
fn covers(entry: &str, host: &str, port: u16) -> bool {
    if entry == "*" {
        return true;
    }
    if let Ok(address) = host.parse::<IpAddr>() {
        return entry.parse() == Ok(address)
            || entry.parse() == Ok(SocketAddr::new(address, port))
            || entry.parse().is_ok_and(|network: IpNet| network.contains(&address));
    }
    let domain = entry.strip_suffix(&format!(":{port}")).unwrap_or(entry);
    match domain.strip_prefix("*.").or(domain.strip_prefix('.')) {
        Some(parent) => host.ends_with(&format!(".{parent}")),
        None => !domain.is_empty() && (host == domain || host.ends_with(&format!(".{domain}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, proxy_url: Option<&str>, variables: &[(&str, &str)]) -> Result<Option<String>, String> {
        let variable = |name: &str| variables.iter().find(|(it, _)| *it == name).map(|(_, value)| value.to_string());
        let proxy = choose(&server.parse().unwrap(), proxy_url, variable).map_err(|error| format!("{error:#}"))?;
        Ok(proxy.map(|url| url.to_string()))
    }

    #[test]
    fn loopback_and_no_proxy_bypass_the_environments_proxy() {
        for (server, no_proxy, is_proxied) in [
            ("127.0.0.2:6443", "", false),
            ("[::1]:6443", "", false),
            ("localhost", "", false),
            ("api.example", ",", true),
            ("api.example", "other, EXAMPLE,", false),
            ("api.example", "ample", true),
            ("api.example", "*.example", false),
            ("api.example", ".api.example", true),
            ("api.example", "api.example:443", false),
            ("api.example:6443", "api.example:443", true),
            ("192.0.2.1", "a,*", false),
            ("192.0.2.1", "192.0.2.0/24", false),
            ("192.0.2.1", "192.0.2.1:6443", true),
            ("[2001:db8::1]", "2001:db8::1", false),
        ] {
            let proxy = chosen(&format!("https://{server}"), None, &[("https_proxy", "p:1"), ("NO_PROXY", no_proxy)]);
            assert_eq!(proxy, Ok(is_proxied.then(|| "http://p:1/".into())), "{server} with {no_proxy}");
        }
    }

    #[test]
    fn the_scheme_picks_the_variable_and_the_kubeconfig_overrides_all() {
        let variables = [("HTTPS_PROXY", "bad url"), ("HTTP_PROXY", "http://plain"), ("NO_PROXY", "spared")];
        assert_eq!(chosen("http://api", None, &variables), Ok(Some("http://plain/".into())));
        assert_eq!(chosen("https://localhost", None, &variables), Ok(None));
        assert_eq!(chosen("https://spared", Some("socks5://p:1"), &variables), Ok(Some("socks5://p:1/".into())));
    }

    #[test]
    fn a_bad_proxy_is_named_by_its_source_and_not_quoted() {
        for url in ["ftp://me:hunter2@p", "http://me:hunter2 @p", "socks5://me:hunter2@p:1"] {
            let error = chosen("https://api", None, &[("HTTPS_PROXY", url)]).unwrap_err();
            assert!(error.starts_with("HTTPS_PROXY ") && !error.contains("hunter2"), "{error}");
        }
    }
}
