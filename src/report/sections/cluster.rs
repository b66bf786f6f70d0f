//! Builds `status.cluster` of the report, which has the version of Kubernetes and the number of Nodes.

use anyhow::Context;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    k8s::timed,
    report::{ReportContext, Section, SectionStatus, Text, View},
};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ClusterInfo {
    /// The API server's release.
    pub version: Text,
    /// The API server's operating system and processor.
    pub platform: Text,
    /// How many Nodes there are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<usize>,
}

pub struct ClusterSection;

impl Section for ClusterSection {
    const NAME: &'static str = "cluster";
    const DESCRIPTION: &'static str = "Kubernetes.";
    const WORKS_LOCALLY: bool = true;
    type Found = ClusterInfo;

    async fn collect(&self, context: &ReportContext<'_>) -> anyhow::Result<SectionStatus<ClusterInfo>> {
        let info = timed(context.client.apiserver_version()).await.context("cannot read the version")?;
        let (version, platform, nodes) = (Text::of(info.git_version), Text::of(info.platform), context.nodes.as_ref());
        Ok(SectionStatus::new(ClusterInfo { version, platform, nodes: nodes.ok().map(Vec::len) }, nodes.err()))
    }

    fn show(it: &ClusterInfo, view: &mut View) {
        view.installation.push(("Kubernetes", format!("{} on {}", it.version, it.platform)));
    }
}
