//! Finds the cluster and the credentials as kubectl does.
//!
//! kube has a function for this, but it fails on a `NO_PROXY` that kubectl takes, and matches that by other rules.

use std::{
    env, fs,
    net::IpAddr,
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, ensure};
use axum::http::Uri;
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper_util::client::proxy::matcher::Matcher;
use kube::{
    Config,
    config::{Cluster, Kubeconfig, KubeconfigError},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};

#[derive(clap::Args, Debug)]
pub struct ClusterArgs {
    /// Path of a kubeconfig [default: $KUBECONFIG, ~/.kube/config, then the pod's account]
    #[arg(long, env = "TRIMTAB_KUBECONFIG", value_name = "FILE", global = true, help_heading = "Cluster")]
    kubeconfig: Option<PathBuf>,
    /// Context of the kubeconfig [default: its current one]
    #[arg(long, env = "TRIMTAB_CONTEXT", value_name = "NAME", global = true, help_heading = "Cluster")]
    context: Option<String>,
}

impl ClusterArgs {
    pub(super) fn config(&self) -> anyhow::Result<Config> {
        let file = self.read();
        if self.kubeconfig.is_none()
            && self.context.is_none()
            && names_no_cluster(&file)
            && let Ok(config) = Config::incluster()
        {
            return Ok(config);
        }
        let config = self.config_from(&file?)?;
        if config.auth_info.auth_provider.as_ref().is_some_and(|it| it.name == "oidc") {
            self.renew_oidc_token();
            return self.config_from(&self.read()?);
        }
        Ok(config)
    }

    fn read(&self) -> Result<Kubeconfig, KubeconfigError> {
        self.kubeconfig.as_ref().map_or_else(read_default, Kubeconfig::read_from)
    }

    fn config_from(&self, file: &Kubeconfig) -> anyhow::Result<Config> {
        let name = self.context.as_ref().or(file.current_context.as_ref()).context("there is no current context")?;
        let context = file.contexts.iter().find(|it| it.name == *name).and_then(|it| it.context.as_ref());
        let context = context.with_context(|| format!("there is no context {name:?}"))?;
        let cluster = file.clusters.iter().find(|it| it.name == context.cluster).and_then(|it| it.cluster.as_ref());
        let cluster = cluster.with_context(|| format!("there is no cluster {:?}", context.cluster))?;
        let user = file.auth_infos.iter().find(|it| Some(&it.name) == context.user.as_ref());

        let server = cluster.server.as_ref().context("the cluster has no server")?;
        let mut config = Config::new(server.parse().context("the cluster's server is not a URL")?);
        if let Some(namespace) = context.namespace.clone().filter(|it| !it.is_empty()) {
            config.default_namespace = namespace;
        }
        config.root_cert = authorities(cluster).context("cannot read the cluster's certificate authority")?;
        config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
        config.tls_server_name = cluster.tls_server_name.clone();
        config.proxy_url = proxy(cluster, &config.cluster_url, |name| env::var(name).ok())?;
        config.auth_info = user.and_then(|it| it.auth_info.clone()).unwrap_or_default();
        if let Some(plugin) = config.auth_info.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
            plugin.cluster = Some(cluster.try_into()?);
        }
        Ok(config)
    }

    /// Many providers take a refresh token only once, and only kubectl stores the next one in the kubeconfig. If
    /// Trimtab used the token itself, it would sign the user out of kubectl.
    fn renew_oidc_token(&self) {
        let mut kubectl = Command::new("kubectl");
        kubectl.args(["get", "--raw=/version", "--request-timeout=20s"]).stdin(Stdio::null()).stdout(Stdio::null());
        self.kubeconfig.iter().for_each(|path| _ = kubectl.arg("--kubeconfig").arg(path));
        kubectl.args(self.context.iter().map(|name| format!("--context={name}")));
        // kubectl prints its own error, and the stored token may still be valid.
        _ = kubectl.status();
    }
}

/// Merges the files in `KUBECONFIG`, or reads the one in the home directory. kube would fail if any one were missing.
fn read_default() -> Result<Kubeconfig, KubeconfigError> {
    let listed = env::var_os("KUBECONFIG").unwrap_or_default();
    let mut files = env::split_paths(&listed).filter(|path| path.exists()).map(Kubeconfig::read_from);
    let first = files.next().unwrap_or_else(Kubeconfig::read)?;
    files.try_fold(first, |all, next| all.merge(next?))
}

/// Only then may a Pod use its own cluster. A damaged kubeconfig was probably meant for another one.
fn names_no_cluster(file: &Result<Kubeconfig, KubeconfigError>) -> bool {
    match file {
        Ok(file) => file.current_context.as_ref().is_none_or(String::is_empty),
        Err(KubeconfigError::ReadConfig(_, path)) => !path.exists(),
        Err(error) => matches!(error, KubeconfigError::FindPath),
    }
}

fn authorities(cluster: &Cluster) -> anyhow::Result<Option<Vec<Vec<u8>>>> {
    let given = |field: &Option<String>| field.clone().filter(|it| !it.is_empty());
    let pem = match (given(&cluster.certificate_authority_data), given(&cluster.certificate_authority)) {
        (Some(data), _) => BASE64_STANDARD.decode(String::from_iter(data.split_whitespace()))?,
        (None, Some(path)) => fs::read(&path).context(path)?,
        (None, None) => return Ok(None),
    };
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(&pem).collect::<Result<_, _>>()?;
    ensure!(!certificates.is_empty(), "it has no certificate in PEM");
    Ok(Some(certificates.iter().map(|it| it.to_vec()).collect()))
}

/// The cluster's own proxy always applies. One from the environment does not apply to loopback or to `NO_PROXY`.
fn proxy(cluster: &Cluster, server: &Uri, variable: impl Fn(&str) -> Option<String>) -> anyhow::Result<Option<Uri>> {
    let find =
        |name: &str| [name.into(), name.to_lowercase()].iter().flat_map(|it| variable(it)).find(|it| !it.is_empty());
    let is_https = server.scheme_str() == Some("https");
    let from_environment = || {
        let url = find(if is_https { "HTTPS_PROXY" } else { "HTTP_PROXY" })?;
        let port = server.port_u16().unwrap_or(if is_https { 443 } else { 80 });
        (!is_exempt(server, port, &find("NO_PROXY").unwrap_or_default())).then_some(url)
    };
    let Some(url) = cluster.proxy_url.clone().filter(|it| !it.is_empty()).or_else(from_environment) else {
        return Ok(None);
    };
    // The URL may have a password, so the error does not repeat it.
    let url = if url.contains("://") { url } else { format!("http://{url}") };
    Ok(Some(url.parse().context("the proxy is not a URL")?))
}

fn is_exempt(server: &Uri, port: u16, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    // The matcher follows curl, which has neither Go's `*.` nor its ports.
    let (port, entries) = (format!(":{port}"), no_proxy.split(',').map(str::trim));
    let entries = entries.map(|it| it.strip_prefix('*').filter(|rest| rest.starts_with('.')).unwrap_or(it));
    let entries = Vec::from_iter(entries.map(|it| it.strip_suffix(&port).unwrap_or(it).trim_matches(['[', ']'])));
    host == "localhost"
        || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        || entries.contains(&"*")
        || Matcher::builder().all("http://proxy").no(entries.join(",")).build().intercept(server).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn through(own: Option<&str>, server: &str, variables: &[(&str, &str)]) -> Option<String> {
        let cluster = Cluster { proxy_url: own.map(Into::into), ..Default::default() };
        let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        proxy(&cluster, &server.parse().unwrap(), variable).unwrap().map(|it| it.to_string())
    }

    #[test]
    fn a_pod_uses_its_own_cluster_only_if_no_kubeconfig_names_one() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("config");
        assert!(names_no_cluster(&Kubeconfig::read_from(&path)));
        for (text, expected) in [("current-context: ''", true), ("current-context: gone", false), ("{broken", false)] {
            fs::write(&path, text).unwrap();
            assert_eq!(names_no_cluster(&Kubeconfig::read_from(&path)), expected, "{text}");
        }
    }

    #[test]
    fn no_proxy_is_read_as_kubectl_reads_it() {
        let (name, address) = ("https://api.k8s.example.com:6443", "https://192.0.2.7");
        for (server, no_proxy, is_direct) in [
            (name, "", false),
            (name, "other.test,", false),
            (name, "other.test, ,example.com,", true),
            (name, ".example.com", true),
            (name, "*.example.com", true),
            (name, "EXAMPLE.com", true),
            (name, "ample.com", false),
            (name, "example.com:6443", true),
            (name, "example.com:443", false),
            (name, "<local>;a b,*", true),
            (address, "192.0.2.0/24,", true),
            (address, "192.0.2.7:443", true),
            (address, "*", true),
            (address, "192.0.3.0/24", false),
            ("https://[2001:db8::1]:6443", "2001:db8::/32", true),
            ("https://127.0.0.2:6443", "", true),
            ("https://localhost:6443", "", true),
        ] {
            let proxy = through(None, server, &[("https_proxy", "proxy:3128"), ("NO_PROXY", no_proxy)]);
            assert_eq!(proxy.as_deref(), (!is_direct).then_some("http://proxy:3128/"), "{server} with {no_proxy}");
        }
    }

    #[test]
    fn the_clusters_own_proxy_comes_before_the_environment() {
        let variables = [("HTTPS_PROXY", "http://other:1"), ("NO_PROXY", "*")];
        assert_eq!(through(Some("socks5://own:1080"), "https://localhost", &variables).unwrap(), "socks5://own:1080/");
        assert_eq!(through(None, "http://api.test", &variables[..1]), None);
    }
}
