//! The `trimtab reattach` command, which gives every Pod that a DrainPolicy has detached back to its ReplicaSet.

use super::{output::print_screen, values::dns_label};
use crate::{
    features::drain::reattach_all,
    k8s::ClusterArgs,
    terminal::{PLAIN, Screen},
};

const EXAMPLE: &str = "\
Example, after a rollback to a release without DrainPolicy:
  $ trimtab reattach";

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// Reattach only the Pods in this namespace
    #[arg(short, long, value_name = "NAME", value_parser = dns_label)]
    namespace: Option<String>,
}

impl Args {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self, cluster: &ClusterArgs) -> anyhow::Result<()> {
        let (client, mut screen) = (cluster.client().await?, Screen::default());
        let report = |pod: &_| screen.line(PLAIN, format_args!("{pod} is back in its ReplicaSet."));
        let outcome = reattach_all(&client, self.namespace.as_deref(), report).await;
        if outcome.is_ok() {
            screen.line(PLAIN, "No Pod is detached.");
        }
        print_screen(screen)?;
        outcome
    }
}
