//! The `trimtab report` command, which prints the cluster's TrimtabReport, or makes a report itself.

use std::{future::ready, process::ExitCode, time::Duration};

use anyhow::{Context, bail, ensure};
use futures::StreamExt;
use jiff::Timestamp;
use kube::{
    Api, Client,
    api::{DynamicObject, Patch, PatchParams},
};
use serde::Deserialize;
use serde_json::json;

use super::{
    output::{print, print_json, print_screen, print_yaml},
    values::{ClusterValuesArgs, SystemNamespacesArgs, dns_label},
};
use crate::{
    features::{self, budget::DrainReadiness, drain},
    k8s::{ClusterArgs, Error, timed, watch_one},
    report::{Cap, FluxRoot, LocalReport, NAME, REQUESTED_AT, Schedule, Selection, Status, reports},
    terminal::printable,
};

/// How long `--refresh` waits. It is enough for a change of leader and two reports of a large cluster.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(120);

const EXIT_BLOCKED: u8 = 3;
const EXIT_DISRUPTIVE: u8 = 4;

const EXAMPLE: &str = "\
Examples:
  $ trimtab report --local
  $ trimtab report --node node-1 --node node-2 --exit-code
  $ trimtab report --refresh
  $ trimtab report -o html > report.html";

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// The form of the report
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// Ask Trimtab for a new report, and wait up to two minutes for it
    #[arg(long, conflicts_with_all = ["local", "node", "selector", "together", "namespace", "all", "exit_code"])]
    refresh: bool,
    /// Judge the drains here, with your own permissions. This only reads, and needs nothing installed. The flags below imply it
    #[arg(long, help_heading = "Local reports")]
    local: bool,
    /// Judge only this node. Several are judged as if they were drained at once
    #[arg(
        long,
        value_name = "NAME",
        value_delimiter = ',',
        conflicts_with = "selector",
        help_heading = "Local reports"
    )]
    node: Vec<String>,
    /// Judge only the nodes that have these labels, each by itself
    #[arg(short = 'l', long, value_name = "LABELS", help_heading = "Local reports")]
    selector: Option<String>,
    /// Judge the nodes as if they were drained at once
    #[arg(long, help_heading = "Local reports")]
    together: bool,
    /// Count only the Pods, workloads and budgets of this namespace
    #[arg(short, long, value_name = "NAME", value_parser = dns_label, help_heading = "Local reports")]
    namespace: Option<String>,
    /// Do not cut the lists short
    #[arg(long, help_heading = "Local reports")]
    all: bool,
    /// Exit with 3 if a node is blocked, or else with 4 if its drain would cause downtime
    #[arg(long, help_heading = "Local reports")]
    exit_code: bool,
    /// The namespace in which Trimtab runs, which policies leave alone
    #[arg(long, env = "TRIMTAB_NAMESPACE", value_name = "NAME", default_value = "trimtab-system", value_parser = dns_label)]
    trimtab_namespace: String,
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
    Html,
}

impl Args {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self, cluster: &ClusterArgs) -> anyhow::Result<ExitCode> {
        let client = cluster.client().await?;
        let mut report = if self.is_local() { self.make(&client).await? } else { self.read(client).await? };
        report.metadata.managed_fields = None;
        let view = || {
            let status = Status::deserialize(&report.data["status"]).context("cannot read the report's status")?;
            let sections = features::all(None).report(FluxRoot::default());
            anyhow::Ok(sections.view(&status, &Schedule::of(&report), Timestamp::now()))
        };
        match self.output {
            Format::Text => print_screen(view()?.text()),
            Format::Html => print(view()?.html()?),
            Format::Json => print_json(&report),
            Format::Yaml => print_yaml(&report),
        }?;
        let budgets = &report.data["status"]["budgets"];
        // An incomplete report must not let a pipeline go on.
        if let Some(error) =
            budgets["error"].as_str().filter(|_| self.exit_code || self.is_local() && budgets["nodes"].is_null())
        {
            bail!("{error}");
        }
        if !self.exit_code {
            return Ok(ExitCode::SUCCESS);
        }
        let nodes = DrainReadiness::deserialize(&budgets["nodes"]).context("the report does not judge the nodes")?;
        Ok(match (nodes.blocked.total > 0, nodes.disruptive.total > 0) {
            (true, _) => EXIT_BLOCKED.into(),
            (false, true) => EXIT_DISRUPTIVE.into(),
            (false, false) => ExitCode::SUCCESS,
        })
    }

    fn is_local(&self) -> bool {
        let is_limited = !self.node.is_empty() || self.selector.is_some() || self.namespace.is_some();
        self.local || self.together || self.all || self.exit_code || is_limited
    }

    async fn make(&self, client: &Client) -> anyhow::Result<DynamicObject> {
        let selection = &Selection {
            nodes: self.node.clone(),
            node_labels: self.selector.clone(),
            is_together: self.together || !self.node.is_empty(),
            namespace: self.namespace.clone(),
            cap: if self.all { Cap::None } else { Cap::Stored },
        };
        let features = features::with(None, drain::is_registered(client).await);
        let namespaces = self.system.with_own(self.trimtab_namespace.clone());
        let mut local = LocalReport { client, selection, namespaces, warnings: Vec::new() };
        let mut no_policies = features.no_policies();
        no_policies.cluster = self.cluster_values.or_installed(client, &self.trimtab_namespace).await;
        let report = local.make(&features.report(FluxRoot::default()), no_policies).await?;
        local.warnings.iter().for_each(|warning| eprintln!("warning: {}", printable(warning)));
        Ok(report)
    }

    async fn read(&self, client: Client) -> anyhow::Result<DynamicObject> {
        let api = reports(client);
        let mut report = match timed(api.get(NAME)).await {
            Err(Error::NotFound(_)) => {
                bail!(
                    "this cluster has no TrimtabReport: `trimtab run` makes it, and `trimtab report --local` needs none"
                )
            }
            Err(Error::Forbidden(why)) => bail!("cannot read the TrimtabReport: {why}; for one namespace, add -n"),
            found => found.context("cannot read the TrimtabReport")?,
        };
        if self.refresh {
            let is_paused = Schedule::of(&report).is_paused;
            ensure!(!is_paused, "the report is paused: remove its annotation trimtab.dev/reconcile");
            report = refresh(api).await?;
        }
        ensure!(report.data["status"].is_object(), "the report has not been made yet: wait for it with --refresh");
        Ok(report)
    }
}

/// Asks for a new report through an annotation, and waits until the status says that the request was handled.
async fn refresh(api: Api<DynamicObject>) -> anyhow::Result<DynamicObject> {
    let request = Timestamp::now().to_string();
    let patch = Patch::Merge(json!({"metadata": {"annotations": {REQUESTED_AT: request}}}));
    let asked = timed(api.patch(NAME, &PatchParams::default(), &patch)).await.context("cannot ask for a new report")?;
    let handled = |report: &DynamicObject| report.data["status"]["lastHandledReconcileAt"].clone();
    // If someone else's later request has replaced this one, the report that answers theirs is new enough too.
    let answers = |report: &DynamicObject| {
        handled(report) == request
            || handled(report) != handled(&asked) && handled(report) == json!(Schedule::of(report).request)
    };
    let mut new_reports = watch_one(api, NAME).filter_map(|event| ready(event.ok().flatten().filter(answers)));
    let report = tokio::time::timeout(REFRESH_TIMEOUT, new_reports.next()).await.ok().flatten();
    report.with_context(|| {
        format!("no new report within {REFRESH_TIMEOUT:?}: check that Trimtab is running, and its log")
    })
}
