//! Converts the label and taint templates of enix/topomatik into a NodePolicy.

mod expression;
mod file;
mod functions;
#[cfg(test)]
mod tests;
mod translate;

use anyhow::{Context, anyhow, ensure};
use serde_json::{Map, Value, json};

pub use self::file::parse;
use self::translate::{Translation, translate};
use crate::{
    agent_config::{Config, TaintTemplate},
    features::node::{EFFECTS, NodeRules},
    k8s::validation,
    policy::Template,
};

/// A template that renders as nothing, which removes the label as Topomatik does. A literal `""` would set it to an
/// empty value.
const EMPTY_TEMPLATE: &str = "{{ '' }}";

pub struct Import {
    pub policy: Value,
    /// A message for each template that could not be translated, with the reason.
    pub left_out: Vec<String>,
}

pub fn import(config: &Config) -> Import {
    let (mut labels, mut taints, mut left_out) = (Map::new(), Vec::new(), Vec::new());
    for (key, source) in config.label_templates.iter().flatten() {
        match label(key, source.as_deref().unwrap_or_default()) {
            Ok(template) => drop(labels.insert(key.clone(), template.into())),
            Err(cause) => left_out.push(format!("labelTemplates[{key:?}]: {cause:#}")),
        }
    }
    for (key, templates) in config.taint_templates.iter().flatten() {
        match taint(key, templates) {
            Ok(taint) => taints.push(taint),
            Err(cause) => left_out.push(format!("taintTemplates[{key:?}]: {cause:#}")),
        }
    }
    let mut spec = json!({"adopt": true, "deletionPolicy": "Keep", "mode": "Enforce"});
    if !labels.is_empty() {
        spec["labels"] = labels.into();
    }
    if !taints.is_empty() {
        spec["taints"] = taints.into();
    }
    let policy =
        json!({"apiVersion": "trimtab.dev/v1", "kind": "NodePolicy", "metadata": {"name": "topomatik"}, "spec": spec});
    Import { policy, left_out }
}

fn label(key: &str, source: &str) -> anyhow::Result<String> {
    validation::check_key(key).map_err(anyhow::Error::msg)?;
    Ok(Some(value(source)?).filter(|value| !value.is_empty()).unwrap_or(EMPTY_TEMPLATE.into()))
}

fn taint(key: &str, templates: &TaintTemplate) -> anyhow::Result<Value> {
    validation::check_key(key).map_err(anyhow::Error::msg)?;
    let value = value(templates.value.as_deref().unwrap_or_default()).context("value")?;
    let effect = effect(templates.effect.as_deref().unwrap_or_default()).context("effect")?;
    Ok(json!({"key": key, "value": value, "effect": effect}))
}

fn value(source: &str) -> anyhow::Result<String> {
    match translate(source)? {
        Translation::Literal(text) => Ok(validation::to_label_value(text.into()).unwrap_or_default().into()),
        Translation::Template(template) => compiled(template),
    }
}

fn effect(source: &str) -> anyhow::Result<String> {
    match translate(source)? {
        Translation::Literal(text) if text.is_empty() => Ok(EMPTY_TEMPLATE.into()),
        Translation::Literal(text) => {
            ensure!(EFFECTS.contains(&text.as_str()), "{text:?} is not NoSchedule, PreferNoSchedule or NoExecute");
            Ok(text)
        }
        Translation::Template(template) => compiled(template),
    }
}

fn compiled(template: String) -> anyhow::Result<String> {
    Template::compile(&template, NodeRules::VARIABLES)
        .map_err(|cause| anyhow!("its translation is refused: {cause}"))?;
    Ok(template)
}
