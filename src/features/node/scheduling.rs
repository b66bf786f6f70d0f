//! Kubernetes' rules for which Nodes a Pod can run on, as far as they depend on labels and taints.

use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, Toleration};
use serde::Deserialize;

use crate::k8s::{Field, Object, Strings};

pub const NO_SCHEDULE: &str = "NoSchedule";
pub const NO_EXECUTE: &str = "NoExecute";

/// Kubernetes sets taints with these prefixes while a Node is starting, cordoned or unhealthy, and then removes them.
const CONDITION_PREFIXES: [&str; 2] = ["node.kubernetes.io/", "node.cloudprovider.kubernetes.io/"];

#[derive(Clone, Copy)]
pub struct Taint<'a> {
    key: &'a str,
    pub effect: &'a str,
    /// If the value is not known, only a toleration of every value matches.
    value: Option<&'a str>,
}

impl<'a> Taint<'a> {
    /// `name` has the form `key:Effect`.
    pub fn new(name: &'a str, value: Option<&'a str>) -> Self {
        let (key, effect) = name.rsplit_once(':').unwrap_or((name, ""));
        Self { key, effect, value }
    }

    pub fn all_of(node: &'a Object) -> impl Iterator<Item = Self> {
        node.strings(Field::Taint).iter().map(|(name, value)| Self::new(name, Some(value)))
    }

    /// Returns a toleration of this taint, ready to paste.
    pub fn toleration(self) -> String {
        format!("{{key: {}, operator: Exists, effect: {}}}", self.key, self.effect)
    }

    fn is_of_a_condition(self) -> bool {
        CONDITION_PREFIXES.iter().any(|prefix| self.key.starts_with(prefix))
    }

    fn matches(self, toleration: &Toleration) -> bool {
        let [key, effect, value] =
            [&toleration.key, &toleration.effect, &toleration.value].map(|it| it.as_deref().unwrap_or_default());
        (key.is_empty() || key == self.key)
            && (effect.is_empty() || effect == self.effect)
            && match toleration.operator.as_deref().unwrap_or_default() {
                "Exists" => true,
                "" | "Equal" => self.value == Some(value),
                _ => false,
            }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: String,
    tolerations: Vec<Toleration>,
    node_selector: Strings,
    affinity: Affinity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: NodeAffinity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeAffinity {
    required_during_scheduling_ignored_during_execution: Option<NodeSelector>,
}

impl PodSpec {
    /// Whether the Pod can be scheduled and can stay in spite of the taint. As in Kubernetes, the first toleration that
    /// matches says how long the Pod may stay.
    pub fn tolerates(&self, taint: Taint) -> bool {
        let toleration = self.tolerations.iter().find(|it| taint.matches(it));
        match taint.effect {
            NO_SCHEDULE => toleration.is_some(),
            NO_EXECUTE => toleration.is_some_and(|it| it.toleration_seconds.is_none()),
            _ => true,
        }
    }

    pub fn is_evicted_by(&self, taint: Taint) -> bool {
        taint.effect == NO_EXECUTE && !self.tolerates(taint)
    }

    /// Whether the Pod can run on the Node now.
    pub fn can_run_on(&self, node: &Object) -> bool {
        !node.deleting && self.selects(node) && Taint::all_of(node).all(|taint| self.tolerates(taint))
    }

    /// Whether the Pod can run on the Node once that is healthy and is not cordoned.
    pub fn could_run_on(&self, node: &Object) -> bool {
        self.selects(node) && Taint::all_of(node).all(|taint| taint.is_of_a_condition() || self.tolerates(taint))
    }

    fn selects(&self, node: &Object) -> bool {
        let required = &self.affinity.node_affinity.required_during_scheduling_ignored_during_execution;
        self.node_selector.iter().all(|(key, value)| node.labels().get(key) == Some(value))
            && required.iter().all(|it| it.node_selector_terms.iter().any(|term| term_matches(term, node)))
    }
}

/// An empty term matches no Node. The only field that a term can test is the name.
fn term_matches(term: &NodeSelectorTerm, node: &Object) -> bool {
    let labels = term.match_expressions.iter().flatten().map(|it| allows(it, node.labels().get(&it.key)));
    let fields = term.match_fields.iter().flatten().map(|it| allows(it, Some(&node.id.name)));
    labels.chain(fields).min().unwrap_or(false)
}

fn allows(requirement: &NodeSelectorRequirement, value: Option<&str>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let is_listed = || values.iter().any(|listed| Some(listed.as_str()) == value);
    let order = || Some(value?.parse::<i64>().ok()?.cmp(&values.first()?.parse().ok()?));
    match requirement.operator.as_str() {
        "In" => is_listed(),
        "NotIn" => !is_listed(),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => order().is_some_and(|order| order.is_gt()),
        "Lt" => order().is_some_and(|order| order.is_lt()),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::object;

    fn spec(spec: Value) -> PodSpec {
        serde_json::from_value(spec).unwrap()
    }

    #[test]
    fn a_toleration_matches_by_key_effect_and_value_and_one_with_a_time_limit_only_delays_an_eviction() {
        for (toleration, expected) in [
            (json!({"operator": "Exists"}), [true, true, true]),
            (json!({"key": "k", "operator": "Exists", "effect": "NoSchedule"}), [true, false, false]),
            (json!({"key": "k", "value": "v"}), [true, true, false]),
            (json!({"key": "k", "operator": "Equal", "value": "other"}), [false, false, false]),
            (json!({"key": "other", "operator": "Exists"}), [false, false, false]),
            (json!({"key": "k", "operator": "Exists", "tolerationSeconds": 60}), [true, false, false]),
        ] {
            let pod = spec(json!({"tolerations": [toleration]}));
            let taints = [("k:NoSchedule", Some("v")), ("k:NoExecute", Some("v")), ("k:NoExecute", None)];
            assert_eq!(taints.map(|(name, value)| pod.tolerates(Taint::new(name, value))), expected, "{toleration}");
        }
    }

    #[test]
    fn a_node_must_match_the_selector_and_one_whole_term_of_the_affinity() {
        let node = object(&json!({"kind": "Node", "metadata": {"name": "n", "labels": {"cores": "8"}}, "spec": {}}));
        let cores = |operator, value| json!({"key": "cores", "operator": operator, "values": [value]});
        let named = json!({"key": "metadata.name", "operator": "In", "values": ["n"]});
        for (selector, terms, expected) in [
            ("8", json!([{"matchExpressions": [cores("Gt", "4"), cores("Lt", "16")]}]), true),
            ("8", json!([{"matchExpressions": [cores("NotIn", "8")]}, {"matchFields": [named]}]), true),
            ("8", json!([{"matchExpressions": [cores("Gt", "8")], "matchFields": [named]}]), false),
            ("8", json!([{}]), false),
            ("4", json!([{"matchFields": [named]}]), false),
        ] {
            let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
            let pod = spec(json!({"nodeSelector": {"cores": selector}, "affinity": {"nodeAffinity": required}}));
            assert_eq!(pod.can_run_on(&node), expected, "{terms}");
        }
    }
}
