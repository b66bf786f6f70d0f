//! Fetches the content of a `files` entry that is a URL. The URL may contain a secret, so errors do not repeat it.

use std::{env, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, ensure};
use ureq::{
    Agent, BodyReader, Proxy,
    http::StatusCode,
    tls::{RootCerts, TlsConfig},
};

/// The time limit for a whole request, from the DNS lookup to the last byte of the body.
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REDIRECTS: u32 = 5;

/// Returns a function that requests the URL each time it is called, and gives the body of the response.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it is what kube uses")]
pub fn fetcher(url: &str) -> impl Fn() -> anyhow::Result<BodyReader<'static>> {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .https_only(url.starts_with("https://"))
        .max_redirects(MAX_REDIRECTS)
        .max_idle_connections(0)
        .timeout_global(Some(TIMEOUT))
        .http_status_as_error(false)
        .user_agent(concat!("trimtab/", env!("CARGO_PKG_VERSION")));
    let client = Agent::from(config.build());
    move || {
        let proxy = proxy_for(url, |name| env::var(name).ok())?;
        let response = client.get(url).config().proxy(proxy).build().call().map_err(without_url)?;
        ensure!(response.status() == StatusCode::OK, "the server answered {}", response.status());
        Ok(response.into_body().into_reader())
    }
}

/// Replaces the errors in which ureq repeats the URL.
fn without_url(error: ureq::Error) -> anyhow::Error {
    match error {
        ureq::Error::RequireHttpsOnly(_) => anyhow!("the server redirected to http, and this URL is https only"),
        ureq::Error::BadUri(_) => anyhow!("the URL, or the target of a redirect, is not valid"),
        error => error.into(),
    }
}

/// Chooses the proxy by the URL's scheme, as curl and Go do. ureq would take the first variable that is set.
fn proxy_for(url: &str, variable: impl Fn(&str) -> Option<String>) -> anyhow::Result<Option<Proxy>> {
    let find = |name: &str| {
        [name.to_uppercase(), name.to_lowercase()].iter().filter_map(|it| variable(it)).find(|it| !it.is_empty())
    };
    let own = if url.starts_with("https://") { "HTTPS_PROXY" } else { "HTTP_PROXY" };
    let Some((name, text)) = [own, "ALL_PROXY"].into_iter().find_map(|name| Some((name, find(name)?))) else {
        return Ok(None);
    };
    let named = Proxy::new(&text).ok().with_context(|| format!("{name} is not the URL of a proxy"))?;
    let mut proxy = Proxy::builder(named.protocol()).host(named.host()).port(named.port());
    proxy = named.username().into_iter().fold(proxy, |proxy, name| proxy.username(name));
    proxy = named.password().into_iter().fold(proxy, |proxy, password| proxy.password(password));
    proxy = find("NO_PROXY").unwrap_or_default().split(',').fold(proxy, |proxy, host| proxy.no_proxy(host.trim()));
    Ok(Some(proxy.build()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn through(url: &str, variables: &[(&str, &str)]) -> Option<String> {
        let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        let proxy = proxy_for(url, variable).unwrap().filter(|it| !it.is_no_proxy(&url.parse().unwrap()))?;
        Some(format!("{}@{}:{}", proxy.password().unwrap_or_default(), proxy.host(), proxy.port()))
    }

    #[test]
    fn each_scheme_has_its_own_proxy_variable() {
        let (plain, secure) = (("http_proxy", "plain:3128"), ("HTTPS_PROXY", "http://me:word@secure:8080"));
        let all = ("ALL_PROXY", "http://all:1080");
        assert_eq!(through("http://cmdb/rack", &[secure]), None);
        assert_eq!(through("https://cmdb/rack", &[plain]), None);
        assert_eq!(through("http://cmdb/rack", &[all, secure, plain]).unwrap(), "@plain:3128");
        assert_eq!(through("https://cmdb/rack", &[all, secure, plain]).unwrap(), "word@secure:8080");
        assert_eq!(through("http://cmdb/rack", &[all, secure, ("HTTP_PROXY", "")]).unwrap(), "@all:1080");
        assert_eq!(through("http://cmdb/rack", &[plain, ("no_proxy", "other, cmdb")]), None);
    }
}
