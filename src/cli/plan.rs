//! The `trimtab plan` command, which reads files or a cluster and prints what the policies would change.

use std::{path::PathBuf, process::ExitCode, thread};

use anyhow::anyhow;
use jiff::Timestamp;

use super::{
    output::{print_json, print_screen, print_yaml},
    values::{ClusterValuesArgs, PlacementArgs, SystemNamespacesArgs, dns_label, pair},
};
use crate::{
    features,
    features::placement::decide::STACK_BYTES,
    k8s::ClusterArgs,
    plan::{KindAndName, Plan, Verbosity},
};

/// The exit codes are those of `diff`, so that a script can distinguish changes from an error.
const EXIT_CHANGES: u8 = 1;
pub const EXIT_ERROR: u8 = 2;

const EXAMPLE: &str = "\
Examples:
  $ helm template shop ./chart | trimtab plan --policy defaults.yaml -f -
  $ trimtab plan --policy defaults.yaml --verify
  $ trimtab plan deployment/web -n shop";

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// Explain this one object, such as deployment/web
    #[arg(value_name = "KIND/NAME")]
    target: Option<KindAndName>,
    /// Policies or Placements, laid over the installed ones: files, directories, or - for standard input
    #[arg(short, long, value_name = "FILE", num_args = 1..)]
    policy: Vec<PathBuf>,
    /// Objects to plan for in place of a cluster's: files, directories, or - for standard input
    #[arg(short, long, value_name = "FILE", num_args = 1..)]
    filename: Vec<PathBuf>,
    /// Plan for this namespace alone. With -f, only put there the objects that name none
    #[arg(short, long, value_name = "NAME", value_parser = dns_label)]
    namespace: Option<String>,
    /// With -f, take the Namespaces that the files lack from the cluster
    #[arg(long, requires = "filename")]
    cluster_namespaces: bool,
    /// With -f, give these labels to each Namespace that is still missing
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = pair, requires = "filename")]
    namespace_labels: Vec<(String, String)>,
    /// The form of the plan
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// Say of each object why nothing happens, and list every cluster of a Placement
    #[arg(short, long)]
    verbose: bool,
    /// Send each write to the API server as a dry run, and show what it would refuse. This needs the right to write
    #[arg(long, conflicts_with = "filename")]
    verify: bool,
    /// Exit with 1 if there are changes. An error always gives 2
    #[arg(long)]
    exit_code: bool,
    /// The namespace that Trimtab runs in, or will
    #[arg(long, env = "TRIMTAB_NAMESPACE", value_name = "NAME", default_value = "trimtab-system", value_parser = dns_label)]
    trimtab_namespace: String,
    #[command(flatten, next_help_heading = "As if run with")]
    placement: PlacementArgs,
    #[command(flatten)]
    system: SystemNamespacesArgs,
    #[command(flatten)]
    cluster_values: ClusterValuesArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Yaml,
}

impl Args {
    pub fn run(self, cluster: ClusterArgs) -> anyhow::Result<ExitCode> {
        // A Placement's CEL expressions need as large a stack here as they have on the scheduler's thread.
        let planner = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || self.print_plan(&cluster))?;
        planner.join().map_err(|_| anyhow!("the planner died"))?
    }

    #[tokio::main(flavor = "current_thread")]
    async fn print_plan(self, cluster: &ClusterArgs) -> anyhow::Result<ExitCode> {
        let verbosity = if self.verbose || self.target.is_some() { Verbosity::Everything } else { Verbosity::Changes };
        let mut request = features::all(self.placement.mode()).plan_request(
            self.target,
            self.namespace,
            self.system.with_own(self.trimtab_namespace),
        );
        request.namespace_labels.extend(self.namespace_labels);
        let input = if self.filename.is_empty() {
            let client = cluster.client().await?;
            request.no_policies.cluster = self.cluster_values.or_installed(&client, &request.namespaces.own).await;
            request.read_cluster(&self.policy, client).await?
        } else {
            if self.cluster_namespaces {
                request.borrow_namespaces(&cluster.client().await?).await?;
            }
            request.no_policies.cluster = self.cluster_values.values();
            request.read_files(&self.policy, &self.filename)?
        };
        let mut plan = Plan::of(input, &mut request.planners, Timestamp::now())?;
        if self.verify {
            plan.verify(&cluster.client().await?).await;
        }
        match self.output {
            Format::Text => print_screen(plan.render(verbosity)),
            Format::Json => print_json(&plan),
            Format::Yaml => print_yaml(&plan),
        }?;
        Ok(if self.exit_code && plan.has_changes() { EXIT_CHANGES.into() } else { ExitCode::SUCCESS })
    }
}
