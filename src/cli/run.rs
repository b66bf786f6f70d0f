//! The `trimtab run` command, which turns its flags into settings and runs the webhook and the controllers.

use std::{
    env, fs,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, ensure};
use axum::http::Uri;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::{
    logging::LogArgs,
    values::{ClusterValuesArgs, PlacementArgs, SystemNamespacesArgs, dns_label, duration},
};
use crate::{
    app::{Settings, run},
    features,
    k8s::{ClusterArgs, WATCH_SECONDS},
    report::{FluxRoot, INTERVAL_SECONDS},
    tls::{Certificates, TlsSettings},
    webhook::Endpoint,
};

/// In a Pod, this file holds the name of its namespace.
const POD_NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

const EXAMPLE: &str = "\
Example, beside a local cluster:
  $ trimtab crds | kubectl apply --server-side -f -
  $ trimtab run --kubeconfig dev.kubeconfig";

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// Holds Trimtab's own objects; created if absent [default: the pod's, else trimtab-system]
    #[arg(short, long, env = "TRIMTAB_NAMESPACE", value_name = "NAME", value_parser = dns_label)]
    namespace: Option<String>,
    /// Serves the webhook. A bare :PORT is on all addresses in a pod, and on loopback outside one
    #[arg(long, env = "TRIMTAB_WEBHOOK_LISTEN", value_name = "ADDRESS", default_value = ":9443", value_parser = address)]
    webhook_listen: SocketAddr,
    /// The Service, in that namespace, through which the API server calls. Give Trimtab's Deployment the same name
    #[arg(long, env = "TRIMTAB_WEBHOOK_SERVICE", value_name = "NAME", value_parser = dns_label, conflicts_with = "webhook_url")]
    webhook_service: Option<String>,
    /// That Service's port
    #[arg(long, env = "TRIMTAB_WEBHOOK_SERVICE_PORT", value_name = "PORT", default_value_t = 443)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    webhook_service_port: u16,
    /// Where the API server calls, such as https://127.0.0.1:9443 [default: the listen address]
    #[arg(long, env = "TRIMTAB_WEBHOOK_URL", value_name = "URL", value_parser = url)]
    webhook_url: Option<Endpoint>,
    /// Serves /healthz, /readyz and /metrics
    #[arg(long, env = "TRIMTAB_ADMIN_LISTEN", value_name = "ADDRESS", default_value = ":8080", value_parser = address)]
    admin_listen: SocketAddr,
    /// After SIGTERM, how long to go on serving while the Service lets go of this replica
    #[arg(long, env = "TRIMTAB_SHUTDOWN_DELAY", value_name = "DURATION", default_value = "0s", value_parser = duration(0, 600))]
    shutdown_delay: Duration,
    /// How often the TrimtabReport is refreshed
    #[arg(long, env = "TRIMTAB_REPORT_INTERVAL", value_name = "DURATION", default_value = "5m")]
    #[arg(value_parser = duration(*INTERVAL_SECONDS.start(), *INTERVAL_SECONDS.end()))]
    report_interval: Duration,
    /// Flux's root Kustomization, for the report
    #[arg(long, env = "TRIMTAB_FLUX_ROOT", value_name = "NAMESPACE/NAME", default_value = "flux-system/flux-system")]
    flux_root: FluxRoot,
    /// Act on DrainPolicies. Trimtab then needs `delete` on Pods, which Kubernetes may ask of whoever changes a Pod's owner
    #[arg(long, env = "TRIMTAB_DRAINS")]
    drains: bool,
    #[command(flatten)]
    placement: PlacementArgs,
    #[command(flatten)]
    system: SystemNamespacesArgs,
    #[command(flatten)]
    cluster_values: ClusterValuesArgs,

    /// Holds tls.crt, tls.key and, to have it registered, ca.crt; reloaded on change [default: self-managed]
    #[arg(long, env = "TRIMTAB_TLS_DIR", value_name = "DIR", help_heading = "TLS")]
    tls_dir: Option<PathBuf>,
    /// How long a self-managed certificate and its CA last; both are replaced halfway
    #[arg(long, env = "TRIMTAB_CERTIFICATE_LIFETIME", value_name = "DURATION", help_heading = "TLS")]
    #[arg(default_value = "8760h", value_parser = duration(10, 10 * 8760 * 3600))]
    certificate_lifetime: Duration,
    /// Serve only clients that have a certificate from a CA in this PEM file, at /mutate with no token
    #[arg(long, env = "TRIMTAB_CLIENT_CA", value_name = "FILE", help_heading = "TLS")]
    client_ca: Option<PathBuf>,
    #[command(flatten)]
    log: LogArgs,
}

impl Args {
    #[tokio::main]
    pub async fn run(self, cluster: &ClusterArgs) -> anyhow::Result<()> {
        self.log.init();
        let settings = self.settings()?;
        let connection = cluster.connect(WATCH_SECONDS).await?;
        let stop = CancellationToken::new();
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let mut next_signal = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
        let signals = async {
            next_signal().await;
            info!("stopping; a second signal aborts");
            stop.cancel();
            next_signal().await;
        };
        tokio::select! {
            outcome = run(connection, settings, features::with(self.placement.mode(), self.drains), stop.clone()) => outcome,
            () = signals => anyhow::bail!("aborted"),
        }
    }

    fn settings(&self) -> anyhow::Result<Settings> {
        let listen = self.webhook_listen;
        let endpoint = match (&self.webhook_service, &self.webhook_url) {
            (Some(service), _) => Endpoint::Service { name: service.clone(), port: self.webhook_service_port },
            (None, Some(url)) => url.clone(),
            (None, None) => {
                ensure!(
                    !listen.ip().is_unspecified() && listen.port() != 0,
                    "the API server cannot call {listen}; say where it can with --webhook-service or --webhook-url"
                );
                Endpoint::Url { url: format!("https://{listen}"), host: listen.ip().to_string() }
            }
        };
        let pod_namespace = || fs::read_to_string(POD_NAMESPACE_FILE).ok().filter(|_| is_in_a_pod());
        let namespace = self.namespace.clone().or_else(pod_namespace).unwrap_or("trimtab-system".into());
        let namespace = namespace.trim().to_owned();
        let tls = || {
            TlsSettings::new(endpoint.host(&namespace), self.client_ca.as_ref().map(fs::read).transpose()?.as_deref())
        };
        let self_managed = Certificates::SelfManaged { lifetime: self.certificate_lifetime };
        let mut namespaces = self.system.with_own(namespace.clone());
        if let Some(service) = &self.webhook_service {
            namespaces.own_deployment.clone_from(service);
        }
        Ok(Settings {
            tls: tls().context("cannot use --client-ca")?,
            certificates: self.tls_dir.clone().map_or(self_managed, Certificates::Directory),
            namespaces,
            cluster_values: self.cluster_values.values(),
            endpoint,
            webhook_listen: listen,
            admin_listen: self.admin_listen,
            shutdown_delay: self.shutdown_delay,
            report_interval: self.report_interval,
            flux_root: self.flux_root.clone(),
        })
    }
}

fn is_in_a_pod() -> bool {
    env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}

/// Parses a listen address. A bare `:PORT` means every address in a Pod, and only loopback outside one.
fn address(text: &str) -> Result<SocketAddr, String> {
    let advice = || "write :PORT or HOST:PORT".to_owned();
    let Some(port) = text.strip_prefix(':') else {
        return text.to_socket_addrs().ok().and_then(|mut found| found.next()).ok_or_else(advice);
    };
    let port = port.parse().map_err(|_| advice())?;
    Ok(if !is_in_a_pod() {
        (Ipv4Addr::LOCALHOST, port).into()
    } else if TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_ok() {
        // On Linux, a socket on this address accepts IPv4 connections too.
        (Ipv6Addr::UNSPECIFIED, port).into()
    } else {
        (Ipv4Addr::UNSPECIFIED, port).into()
    })
}

/// Parses the value of `--webhook-url`.
fn url(text: &str) -> Result<Endpoint, String> {
    let advice = "write https://HOST[:PORT], with no path";
    let uri: Uri = text.parse().map_err(|_| advice)?;
    match (uri.scheme_str(), uri.authority(), uri.path(), uri.query()) {
        (Some("https"), Some(authority), "/", None) if !authority.as_str().contains('@') => Ok(Endpoint::Url {
            url: format!("https://{authority}"),
            host: authority.host().trim_matches(['[', ']']).into(),
        }),
        _ => Err(advice.into()),
    }
}
