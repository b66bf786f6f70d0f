//! What the webhook misses because the platform refuses or narrows its configuration. Repairs still cover all of it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;

use crate::k8s::{Operator, Requirement, ResourceName, Selector};

const SELECTORS: [&str; 2] = ["namespaceSelector", "objectSelector"];

/// The resources whose rules the API server refuses, each with its message.
pub type RefusedRules = BTreeMap<ResourceName, String>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gaps {
    pub refused_rules: RefusedRules,
    pub narrowing: Narrowing,
}

impl Gaps {
    /// Returns a clause for each gap that concerns a policy for these resources.
    pub fn describe(&self, resources: &BTreeSet<ResourceName>) -> Vec<String> {
        let (refused, served): (Vec<_>, Vec<_>) = resources.iter().partition(|it| self.refused_rules.contains_key(*it));
        let refusal = refused.first().map(|first| {
            let names = Vec::from_iter(refused.iter().map(|resource| resource.as_str())).join(", ");
            format!(
                "only repairs cover {names}, because the webhook's rule is refused: {:.400}",
                self.refused_rules[*first]
            )
        });
        refusal.into_iter().chain(self.narrowing.describe().filter(|_| !served.is_empty())).collect()
    }
}

/// The requirements that someone else has added to the entries' selectors, as AKS and GKE Autopilot do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Narrowing {
    namespaces: Selector,
    objects: Selector,
}

impl Narrowing {
    /// Returns what `stored` adds to the entries that were `written`, or `None` if it differs in any other way.
    pub fn between(written: &Value, stored: &Value) -> Option<Self> {
        let (written, stored) = (written.as_array()?, stored.as_array()?);
        let mut narrowing = (written.len() == stored.len()).then(Self::default)?;
        for (written, stored) in written.iter().zip(stored) {
            let mut rest = stored.clone();
            for (field, all) in SELECTORS.into_iter().zip([&mut narrowing.namespaces, &mut narrowing.objects]) {
                let [ours, theirs] = [written, stored].map(|entry| Selector::deserialize(&entry[field]).ok());
                *all = all.and(added(&ours?, &theirs?)?);
                rest[field] = written[field].clone();
            }
            if rest != *written {
                return None;
            }
        }
        Some(narrowing)
    }

    pub fn describe(&self) -> Option<String> {
        let parts = [("namespaces", &self.namespaces), ("objects", &self.objects)];
        let parts = parts.iter().filter(|(_, selector)| !selector.is_empty());
        let parts = Vec::from_iter(
            parts.map(|(what, selector)| format!("{what} outside the selector {:.400}", selector.to_string())),
        );
        (!parts.is_empty())
            .then(|| format!("only repairs cover {}, which someone has added to the webhook", parts.join(" and ")))
    }
}

/// Returns what `theirs` requires beyond `ours`, or `None` if it no longer requires all of that. A `NotIn` may have
/// gained values, or may have been split in two.
fn added(ours: &Selector, theirs: &Selector) -> Option<Vec<Requirement>> {
    let beyond = |selector: &Selector, other: &Selector| {
        let rest = |it: &Requirement| {
            let is_alike = |that: &&Requirement| that.key == it.key && that.operator == Operator::NotIn;
            let is_excluded =
                |value: &String| other.requirements().iter().filter(is_alike).any(|that| that.values.contains(value));
            if it.operator != Operator::NotIn {
                return (!other.requirements().contains(it)).then(|| it.clone());
            }
            Some(Requirement::new(&it.key, it.operator, it.values.iter().filter(|value| !is_excluded(value))))
                .filter(|rest| !rest.values.is_empty())
        };
        Vec::from_iter(selector.requirements().iter().filter_map(rest))
    };
    beyond(ours, theirs).is_empty().then(|| beyond(theirs, ours))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn entries(namespaces: &[&Value], timeout: u32) -> Value {
        json!([{"namespaceSelector": {"matchExpressions": namespaces}, "objectSelector": {}, "timeoutSeconds": timeout}])
    }

    #[test]
    fn only_added_requirements_are_a_narrowing() {
        let not_in = |key: &str, values: &[&str]| json!({"key": key, "operator": "NotIn", "values": values});
        let (ours, team) = (not_in("name", &["a", "b"]), json!({"key": "team", "operator": "Exists"}));
        let written = entries(&[&ours, &team], 2);
        let narrowed = |stored| Narrowing::between(&written, &stored).map(|it| it.namespaces.to_string());

        assert_eq!(narrowed(entries(&[&team, &ours], 2)).unwrap(), "");
        assert_eq!(narrowed(entries(&[&ours, &team, &not_in("by", &["aks"])], 2)).unwrap(), "by notin (aks)");
        assert_eq!(narrowed(entries(&[&not_in("name", &["b", "gke", "a"]), &team], 2)).unwrap(), "name notin (gke)");
        assert_eq!(narrowed(entries(&[&ours, &team, &not_in("name", &["a", "gke"])], 2)).unwrap(), "name notin (gke)");
        assert_eq!(narrowed(entries(&[&not_in("name", &["a", "gke"]), &team], 2)), None);
        assert_eq!(narrowed(entries(&[&ours], 2)), None);
        assert_eq!(narrowed(entries(&[&ours, &team], 3)), None);
        assert_eq!(narrowed(json!([])), None);
    }
}
