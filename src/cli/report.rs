//! The `trimtab report` command, which prints the cluster's TrimtabReport and can ask for a new one first.

use std::{future::ready, time::Duration};

use anyhow::{Context, bail, ensure};
use futures::StreamExt;
use jiff::Timestamp;
use kube::{
    Api,
    api::{DynamicObject, Patch, PatchParams},
};
use serde::Deserialize;
use serde_json::json;

use super::output::{print, print_json, print_screen, print_yaml};
use crate::{
    features,
    k8s::{ClusterArgs, Error, timed, watch_one},
    report::{FluxRoot, NAME, REQUESTED_AT, Schedule, Status, reports},
};

/// How long `--refresh` waits. It is enough for a change of leader and two reports of a large cluster.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(120);

const EXAMPLE: &str = "\
Examples:
  $ trimtab report --refresh
  $ trimtab report -o html > report.html";

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// The form of the report
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// Ask Trimtab for a new report, and wait up to two minutes for it
    #[arg(long)]
    refresh: bool,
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
    pub async fn run(self, cluster: &ClusterArgs) -> anyhow::Result<()> {
        let api = reports(cluster.client().await?);
        let mut report = match timed(api.get(NAME)).await {
            Err(Error::NotFound(_)) => bail!("this cluster has no TrimtabReport: `trimtab run` makes it"),
            found => found.context("cannot read the TrimtabReport")?,
        };
        if self.refresh {
            let is_paused = Schedule::of(&report).is_paused;
            ensure!(!is_paused, "the report is paused: remove its annotation trimtab.dev/reconcile");
            report = refresh(api).await?;
        }
        ensure!(report.data["status"].is_object(), "the report has not been made yet: wait for it with --refresh");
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
        }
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
