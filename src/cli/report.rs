//! `trimtab report`

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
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

/// Enough for a handover of the Lease and two reports of a large cluster.
const PATIENCE: Duration = Duration::from_secs(120);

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
    #[command(flatten)]
    cluster: ClusterArgs,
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
    pub async fn run(self) -> anyhow::Result<()> {
        let api = reports(self.cluster.connect().await?);
        let mut report = match timed(api.get(NAME)).await {
            Err(Error::NotFound(_)) => bail!("this cluster has no TrimtabReport: `trimtab run` makes it"),
            found => found.context("cannot read the TrimtabReport")?,
        };
        if self.refresh {
            ensure!(
                !Schedule::of(&report).is_paused,
                "the report is paused: remove its annotation trimtab.dev/reconcile"
            );
            report = refresh(api).await?;
        }
        ensure!(report.data["status"].is_object(), "the report has not been made yet: wait for it with --refresh");
        report.metadata.managed_fields = None;
        let view = || {
            let status = Status::deserialize(&report.data["status"]).context("cannot read the report's status")?;
            anyhow::Ok(features::all(None).report(FluxRoot::default()).view(
                &status,
                &Schedule::of(&report),
                Timestamp::now(),
            ))
        };
        match self.output {
            Format::Text => print_screen(view()?.text()),
            Format::Html => print(view()?.html()?),
            Format::Json => print_json(&report),
            Format::Yaml => print_yaml(&report),
        }
    }
}

async fn refresh(api: Api<DynamicObject>) -> anyhow::Result<DynamicObject> {
    let request = Timestamp::now().to_string();
    let patch = Patch::Merge(json!({"metadata": {"annotations": {REQUESTED_AT: request}}}));
    let asked = timed(api.patch(NAME, &PatchParams::default(), &patch)).await.context("cannot ask for a new report")?;
    let handled = |report: &DynamicObject| report.data["status"]["lastHandledReconcileAt"].clone();
    // Someone else's later request replaces this one, and its answer does as well.
    let answers = |report: &DynamicObject| {
        handled(report) == request
            || handled(report) != handled(&asked) && handled(report) == json!(Schedule::of(report).request)
    };
    let mut versions = watch_one(api, NAME);
    let answer = async {
        while let Some(version) = versions.next().await {
            if let Some(report) = version.ok().flatten().filter(answers) {
                return Some(report);
            }
        }
        None
    };
    let answer = tokio::time::timeout(PATIENCE, answer).await.ok().flatten();
    answer.ok_or_else(|| anyhow!("no new report within {PATIENCE:?}: check that Trimtab is running, and its log"))
}
