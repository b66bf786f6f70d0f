//! `status.cluster`: Kubernetes itself.

use anyhow::Context;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Section, Survey, Text, nodes::Node};
use crate::cluster::timed;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Cluster {
    /// The API server's release.
    pub version: Text,
    /// The API server's operating system and processor.
    pub platform: Text,
    /// How many Nodes there are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<usize>,
}

pub async fn section(survey: &Survey<'_>, nodes: &anyhow::Result<Vec<Node>>) -> Section<Cluster> {
    match timed(survey.client.apiserver_version()).await.context("cannot read the version") {
        Ok(info) => {
            let (version, platform) = (Text::of(info.git_version), Text::of(info.platform));
            Section::partial(
                Cluster { version, platform, nodes: nodes.as_ref().ok().map(Vec::len) },
                nodes.as_ref().err(),
            )
        }
        Err(error) => Section::failed(&error),
    }
}
