//! The `trimtab agent` command, which runs the agent until it receives a signal.

use std::path::PathBuf;

use tokio::signal::unix::{SignalKind, signal};
use tracing::warn;

use super::logging::LogArgs;
use crate::{
    agent,
    agent_config::Config,
    k8s::{ClusterArgs, validation},
};

const EXAMPLE: &str = "\
Example:
  $ cat agent.yaml
  lldp: {enabled: true}
  files:
    zone: {path: /etc/zone}
  $ trimtab agent --config agent.yaml --node-name worker-1 &
  $ kubectl get nodefacts worker-1 -o yaml";

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// Which sources to read: lldp, files, hardware, hostname, network. A Topomatik file will do
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// The Node that this machine is
    #[arg(long, env = "NODE_NAME", value_name = "NAME", value_parser = node_name)]
    node_name: String,
    #[command(flatten)]
    log: LogArgs,
}

impl Args {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self, cluster: &ClusterArgs) -> anyhow::Result<()> {
        self.log.init();
        let config = Config::read(&self.config, Config::parse)?;
        config.unknown_keys.iter().for_each(|key| warn!(key, "ignoring an unknown key of the configuration"));
        if config.has_templates() {
            warn!("the agent applies no templates; `trimtab import topomatik` makes a NodePolicy of them");
        }
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let work =
            async { agent::run(cluster.connect(agent::WATCH_SECONDS).await?.client, &self.node_name, config).await };
        tokio::select! {
            stopped = work => stopped.map(|never| match never {}),
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    }
}

fn node_name(text: &str) -> Result<String, &'static str> {
    let advice = "write the name as `kubectl get nodes` shows it: lowercase letters, digits, \"-\" and \".\"";
    validation::is_dns_subdomain(text).then(|| text.into()).ok_or(advice)
}
