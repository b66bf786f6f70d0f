//! Connects to the API server, and puts a time limit on every call and watch.

use std::{fmt::Debug, path::PathBuf, time::Duration};

use anyhow::Context;
use futures::{Stream, StreamExt, stream};
use kube::{
    Api, Client, Config, Resource,
    config::{KubeConfigOptions, Kubeconfig},
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;

use super::{backoff::backoff, error::Error};

/// This is longer than a healthy API server takes, even with slow webhooks behind it.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
/// Watches are renewed this often, which needs no relist. A longer silence therefore means that the connection hangs.
pub const WATCH_SECONDS: u32 = 20;
const READ_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 10);
/// The longest wait before a failed watch is retried.
pub const LONGEST_RETRY: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// Path of a kubeconfig [default: $KUBECONFIG, ~/.kube/config, then the pod's account]
    #[arg(long, env = "TRIMTAB_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Context of the kubeconfig [default: its current one]
    #[arg(long, env = "TRIMTAB_CONTEXT", value_name = "NAME")]
    context: Option<String>,
}

impl ClusterArgs {
    /// Returns a client, after checking that the API server answers.
    pub async fn connect(&self) -> anyhow::Result<Client> {
        let mut config = self
            .config()
            .await
            .context("cannot tell which cluster to use: check --kubeconfig, --context and KUBECONFIG")?;
        // Each caller decides how to retry. kube's own retries would go on silently for minutes.
        config.default_retry = false;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        config.read_timeout = Some(READ_TIMEOUT);
        let url = config.cluster_url.clone();
        let client = Client::try_from(config).context("cannot use the kubeconfig's credentials")?;
        timed(client.apiserver_version()).await.with_context(|| {
            format!(
                "cannot reach the cluster at {url}: check that it is up, and that --kubeconfig, \
                 --context or KUBECONFIG name the right one, with valid credentials"
            )
        })?;
        Ok(client)
    }

    async fn config(&self) -> anyhow::Result<Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        Ok(match (&self.kubeconfig, &self.context) {
            (Some(path), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await?,
        })
    }
}

/// Awaits an API call under a timeout, and classifies its error. Every call except a watch goes through here.
pub async fn timed<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    match tokio::time::timeout(CALL_TIMEOUT, call).await {
        Ok(result) => Ok(result?),
        Err(_) => Err(Error::Unavailable(format!("no answer within {CALL_TIMEOUT:?}"))),
    }
}

/// Runs kube's watcher, and lists again when a watch could not reach the API server. If etcd was restored meanwhile, a
/// resumed watch would wait for a version that lies in the future, and would never deliver what comes before it.
pub(super) fn list_and_watch<K>(api: Api<K>, config: watcher::Config) -> impl Stream<Item = Result<Event<K>, Error>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let start = move || watcher::watcher(api.clone(), config.clone()).boxed();
    stream::unfold((start(), start), |(mut events, start)| async move {
        let event = events.next().await?;
        if let Err(watcher::Error::WatchStartFailed(error)) = &event
            && !matches!(error, kube::Error::Api(status) if status.code < 500)
        {
            events = start();
        }
        Some((event.map_err(Error::from), (events, start)))
    })
}

/// Watches one object. The stream yields each version, or `None` when the object is absent, and never ends. It backs
/// off by itself after an error.
pub fn watch_one<K>(api: Api<K>, name: &str) -> impl Stream<Item = Result<Option<K>, Error>> + Send + Unpin + use<K>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let config = watcher::Config::default().fields(&format!("metadata.name={name}")).timeout(WATCH_SECONDS);
    let events = list_and_watch(api, config).boxed();
    let versions = stream::unfold((events, 0u32), |(mut events, mut failures)| async move {
        if failures > 0 {
            tokio::time::sleep(backoff(failures, LONGEST_RETRY)).await;
        }
        let mut listed = None;
        let version = loop {
            match events.next().await? {
                Ok(Event::Init) => {}
                Ok(Event::InitApply(object)) => listed = Some(object),
                Ok(Event::InitDone) => break Ok(listed),
                Ok(Event::Apply(object)) => break Ok(Some(object)),
                Ok(Event::Delete(_)) => break Ok(None),
                Err(error) => break Err(error),
            }
        };
        failures = if version.is_ok() { 0 } else { failures.saturating_add(1) };
        Some((version, (events, failures)))
    });
    versions.boxed()
}
