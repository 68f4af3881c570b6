//! Which proxy, if any, stands between this program and the API server. The rules are those of Go, and so of kubectl.

use std::net::IpAddr;

use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

pub fn for_cluster(config: &kube::Config) -> kube::Result<Option<Intercept>> {
    // kube has put the kubeconfig's `proxy-url` here, or else `HTTPS_PROXY`. Only the variable has exceptions.
    let Some(url) = &config.proxy_url else { return Ok(None) };
    let is_from_environment = variable("HTTPS_PROXY").parse::<Uri>().is_ok_and(|from_variable| from_variable == *url);
    if is_from_environment && is_exempt(&config.cluster_url, &variable("NO_PROXY")) {
        return Ok(None);
    }
    let proxy = Matcher::builder().all(url.to_string()).build().intercept(&config.cluster_url);
    // The URL is left out of the message, since it may hold a password.
    let unsupported = || kube::Error::Service("a proxy's URL must start with http://, https:// or socks5://".into());
    let is_supported = |proxy: &Intercept| !matches!(proxy.uri().scheme_str(), Some("socks4" | "socks4a"));
    proxy.filter(is_supported).map(Some).ok_or_else(unsupported)
}

/// The value of a variable, or else of the same variable in lower case.
fn variable(name: &str) -> String {
    let values = [name.to_owned(), name.to_lowercase()].map(|name| std::env::var(name).unwrap_or_default());
    values.into_iter().find(|value| !value.is_empty()).unwrap_or_default()
}

/// Whether `HTTPS_PROXY` does not apply to this server.
fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default();
    let is_loopback = host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback());
    if host == "localhost" || is_loopback || no_proxy.split(',').any(|entry| entry.trim() == "*") {
        return true;
    }
    // The matcher knows neither `host:port` nor `*.domain`. An entry with another port is left as it is, and so matches
    // nothing.
    let port = format!(":{}", server.port_u16().unwrap_or(443));
    let entries = no_proxy.split(',').map(str::trim).map(|entry| entry.strip_suffix(&port).unwrap_or(entry));
    let entries: Vec<_> = entries.map(|entry| entry.trim_start_matches('*').trim_matches(['[', ']'])).collect();
    Matcher::builder().https("proxy").no(entries.join(",")).build().intercept(server).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_means_what_it_means_to_kubectl() {
        for (server, no_proxy, exempt) in [
            ("https://api.lab.example", "", false),
            ("https://api.lab.example", "lab.example", true),
            ("https://api.lab.example", ", other, .lab.example,", true),
            ("https://api.lab.example", "*.example", true),
            ("https://api.lab.example", "b.example", false),
            ("https://api.lab.example", "api.lab.example:443", true),
            ("https://api.lab.example:6443", "api.lab.example:443", false),
            ("https://192.0.2.7:6443", "192.0.2.0/24", true),
            ("https://192.0.2.7:6443", "192.0.2.7:6443", true),
            ("https://192.0.2.7:6443", "192.0.2.8", false),
            ("https://192.0.2.7:6443", "other, *", true),
            ("https://[2001:db8::1]:6443", "[2001:db8::1]:6443", true),
            ("https://127.0.0.1:6443", "", true),
            ("https://[::1]:6443", "", true),
            ("https://localhost:6443", "", true),
            ("http://api.lab.example", "", true),
        ] {
            assert_eq!(is_exempt(&server.parse().unwrap(), no_proxy), exempt, "{server} with {no_proxy:?}");
        }
    }
}
