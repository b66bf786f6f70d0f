//! Finds Topomatik's configuration in its own file, in its Helm values or in its ConfigMap.

use anyhow::Context;
use serde::Deserialize;

use crate::agent_config::{Config, read_yaml};

#[derive(Default, Deserialize)]
struct Wrapper {
    /// Only the Helm values have this.
    config: Option<serde::de::IgnoredAny>,
    kind: Option<String>,
    data: Option<ConfigMapData>,
}

#[derive(Deserialize)]
struct ConfigMapData {
    #[serde(rename = "config.yaml")]
    text: Option<String>,
}

#[derive(Deserialize)]
struct HelmValues {
    config: Option<Config>,
}

pub fn parse(text: &str) -> anyhow::Result<Config> {
    let (wrapper, _) = read_yaml::<Option<Wrapper>>(text)?;
    let Wrapper { config, kind, data } = wrapper.unwrap_or_default();
    if let Some(kind) = kind {
        let text = data.and_then(|data| data.text).filter(|_| kind == "ConfigMap");
        Config::parse(&text.context("it is a Kubernetes object, but no ConfigMap with the key config.yaml")?)
            .context("in config.yaml")
    } else if config.is_some() {
        let (HelmValues { config }, unknown_keys) = read_yaml(text)?;
        let within = unknown_keys.iter().filter_map(|key| key.strip_prefix("config.")).map(String::from);
        config.context("config is empty")?.checked(within.collect())
    } else {
        Config::parse(text)
    }
}
