//! Connects to the API server, and puts a time limit on every call.

use std::time::Duration;

use anyhow::Context;
use kube::Client;

use super::{
    error::Error,
    kubeconfig::ClusterArgs,
    old_certificates,
    throttle::{ATTEMPT_TIMEOUT, PATIENCE, throttled},
    watching::WATCH_SECONDS,
};

/// The limit of a whole call, with its waits for a busy API server.
const CALL_TIMEOUT: Duration = PATIENCE.saturating_add(ATTEMPT_TIMEOUT);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Connection {
    pub client: Client,
    /// This client neither waits for a busy API server nor repeats a request. It is for the Lease, which must be
    /// renewed in time.
    pub unthrottled: Client,
}

impl ClusterArgs {
    /// Returns a client, after checking that the API server answers.
    pub async fn client(&self) -> anyhow::Result<Client> {
        Ok(self.connect(WATCH_SECONDS).await?.client)
    }

    /// A connection counts as hung once it has been silent for somewhat longer than `watch_seconds`.
    pub async fn connect(&self, watch_seconds: u32) -> anyhow::Result<Connection> {
        let mut config =
            self.config().context("cannot tell which cluster to use: check --kubeconfig, --context and KUBECONFIG")?;
        // kube's own retries would go on silently for minutes, each by itself.
        config.default_retry = false;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        config.read_timeout = Some(Duration::from_secs(u64::from(watch_seconds) + 10));
        // Otherwise the time for which a connection was idle would count against its next request.
        config.reset_reader_on_write = true;
        old_certificates::accept();
        let url = config.cluster_url.clone();
        let unthrottled = Client::try_from(config).context("cannot use the kubeconfig's credentials")?;
        let client = throttled(unthrottled.clone());
        timed(client.apiserver_version()).await.with_context(|| {
            format!(
                "cannot reach the cluster at {url}: check that it is up, and that --kubeconfig, \
                 --context or KUBECONFIG name the right one, with valid credentials"
            )
        })?;
        Ok(Connection { client, unthrottled })
    }
}

/// Awaits an API call under a timeout, and classifies its error. Every call except a watch goes through here.
pub async fn timed<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    match tokio::time::timeout(CALL_TIMEOUT, call).await {
        Ok(result) => Ok(result?),
        Err(_) => Err(Error::Unavailable(format!("no answer within {CALL_TIMEOUT:?}"))),
    }
}
