//! What the agent's sources have found, and how that is merged with what other systems have written.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::features::node::{NodeFacts, NodeFactsStatus, SourceStatus};

pub const FIELD_MANAGER: &str = "trimtab-agent";
/// The section in which each fact is a source of its own.
pub const FILES: &str = "files";

/// A JSON object of facts: either all of a node's, by section, or those of one section.
pub type Facts = Map<String, Value>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Collected {
    pub facts: Facts,
    /// This has each configured source by name, with its health once it has reported.
    pub sources: BTreeMap<String, Option<SourceStatus>>,
}

impl Collected {
    /// Starts with what the configured sources published before a restart. That stays until they report again.
    pub fn resume(sources: impl IntoIterator<Item = String>, published: Option<&NodeFacts>) -> Self {
        let health = |name: &String| published?.status.as_ref()?.sources.get(name).cloned();
        let sources = BTreeMap::from_iter(sources.into_iter().map(|name| (name.clone(), health(&name))));
        let mut facts = published.map(|it| it.spec.facts.clone()).unwrap_or_default();
        facts.retain(|section, facts| {
            facts.as_object_mut().is_some_and(|facts| {
                facts.retain(|fact, _| sources.contains_key(&source_of(section, fact)));
                !facts.is_empty()
            })
        });
        Self { facts, sources }
    }

    /// Writes the agent's sources into the object, removes those that it no longer has, and leaves all others.
    pub fn merge_into(&self, object: &mut NodeFacts) {
        let ours = fields_written(object);
        object.spec.facts.retain(|section, facts| {
            let Some(facts) = facts.as_object_mut().filter(|it| !it.is_empty()) else { return true };
            let written = &ours["f:spec"]["f:facts"][format!("f:{section}")];
            facts.retain(|fact, _| {
                written[format!("f:{fact}")].is_null() || self.sources.contains_key(&source_of(section, fact))
            });
            !facts.is_empty()
        });
        for (section, found) in &self.facts {
            match (object.spec.facts.get_mut(section), found) {
                (Some(Value::Object(files)), Value::Object(found)) if section == FILES => files.extend(found.clone()),
                _ => drop(object.spec.facts.insert(section.clone(), found.clone())),
            }
        }
        let mut sources = object.status.take().unwrap_or_default().sources;
        sources.retain(|name, _| ours["f:status"]["f:sources"][format!("f:{name}")].is_null());
        sources.extend(self.sources.iter().filter_map(|(name, health)| Some((name.clone(), health.clone()?))));
        object.status = (!sources.is_empty()).then_some(NodeFactsStatus { sources });
    }
}

pub fn source_of(section: &str, fact: &str) -> String {
    if section == FILES { format!("{FILES}.{fact}") } else { section.into() }
}

/// The API server records which fields the agent wrote last, also under an earlier configuration.
fn fields_written(object: &NodeFacts) -> Value {
    let ours = object.metadata.managed_fields.iter().flatten().find(|it| it.manager.as_deref() == Some(FIELD_MANAGER));
    ours.and_then(|entry| entry.fields_v1.clone()).map(|fields| fields.0).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::yaml;

    fn published() -> NodeFacts {
        let manifest = "
            metadata:
              managedFields:
                - manager: trimtab-agent
                  fieldsV1:
                    f:spec: {f:facts: {f:files: {f:zone: {}, f:old: {}}, f:lldp: {f:hostname: {}}}}
                    f:status: {f:sources: {f:files.zone: {}, f:files.old: {}, f:lldp: {}}}
            spec: {facts: {files: {zone: a, old: b, row: c}, lldp: {hostname: d}, inventory: {rack: e}, note: f}}
            status:
              sources:
                files.zone: {healthy: true}
                files.old: {healthy: true}
                lldp: {healthy: true}
                inventory: {healthy: false, message: g}";
        serde_json::from_value(yaml(manifest)).unwrap()
    }

    #[test]
    fn a_restart_with_the_same_sources_changes_nothing() {
        let mut object = published();
        Collected::resume(["files.zone", "files.old", "lldp"].map(String::from), Some(&published()))
            .merge_into(&mut object);
        assert_eq!(json!(object), json!(published()));
    }

    #[test]
    fn a_source_that_is_no_longer_configured_goes_and_those_of_other_writers_stay() {
        let mut object = published();
        Collected::resume(["files.zone".into()], Some(&published())).merge_into(&mut object);
        assert_eq!(json!(object.spec.facts), yaml("{files: {zone: a, row: c}, inventory: {rack: e}, note: f}"));
        assert_eq!(Vec::from_iter(object.status.unwrap().sources.keys()), ["files.zone", "inventory"]);
    }
}
