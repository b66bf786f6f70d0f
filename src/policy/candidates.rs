//! Finds the few policies that may match an object, so that the others cost it nothing.

use std::{collections::HashMap, sync::Arc};

use super::{
    filter::Filter,
    meta::Policy,
    policies::Policies,
    target::{Related, Target},
};
use crate::k8s::{IndexKey, LabelIndex, Operator, ResourceName};

/// An index of the policies that set keys, by resource and by the label values that they require.
#[derive(Debug, Default)]
pub struct Candidates {
    /// This has the policies whose `selector` requires a label to have one of some values.
    by_selector: LabelIndex<Policy>,
    /// This has the policies whose `selector` requires no value.
    by_namespace_selector: LabelIndex<Policy>,
    /// This has the same policies as `by_namespace_selector`. It serves objects whose Namespace is absent or not known.
    by_resource: HashMap<ResourceName, Vec<Arc<Policy>>>,
}

impl Candidates {
    pub fn of(policies: &Policies) -> Self {
        let mut index = Self::default();
        for policy in policies.iter().filter(|policy| policy.meta.sets_keys) {
            let Filter { selector, namespace_selector, .. } = &*policy.meta.scope;
            for resource in &policy.meta.resources {
                if selector.requirements().iter().any(|requirement| requirement.operator == Operator::In) {
                    index.by_selector.insert_selector(resource.as_str(), selector, policy);
                } else {
                    index.by_namespace_selector.insert_selector(resource.as_str(), namespace_selector, policy);
                    index.by_resource.entry(resource.clone()).or_default().push(policy.clone());
                }
            }
        }
        index
    }

    /// Returns the policies that may match the target if it has these labels. No policy is listed twice.
    pub fn find<'a>(&self, target: &Target, labels: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<&Arc<Policy>> {
        let resource = &target.object.id.resource;
        let mut found = Vec::new();
        if !self.by_selector.is_empty() {
            found.extend(self.by_selector.get(IndexKey::of_labels(resource.as_str(), labels)));
        }
        match &target.namespace {
            Related::Known(namespace) if !target.is_a_namespace() => {
                let keys = IndexKey::of_labels(resource.as_str(), namespace.labels().iter());
                found.extend(self.by_namespace_selector.get(keys));
            }
            _ => found.extend(self.by_resource.get(resource).into_iter().flatten()),
        }
        found.sort_unstable_by_key(|policy| Arc::as_ptr(policy));
        found.dedup_by_key(|policy| Arc::as_ptr(policy));
        found
    }
}

#[cfg(test)]
mod tests {
    use proptest::{
        collection::{btree_map, vec},
        option,
        prelude::*,
        sample::select,
    };
    use serde_json::json;

    use super::*;
    use crate::testing::{check, object, policies, selector};

    #[test]
    fn no_policy_that_may_match_is_left_out() {
        let selector = || selector(&["a", "b"], &["x", "y"]);
        let labels = || btree_map(select(vec!["a", "b"]), select(vec!["x", "y"]), 0..3);
        let case =
            (vec((selector(), selector()), 1..6), select(vec!["Pod", "Namespace"]), labels(), option::of(labels()));
        check(500, case, |(selectors, kind, own, namespaces), reach| {
            let spec = |(own, namespaces)| {
                let matching =
                    json!({"resources": ["pods", "namespaces"], "selector": own, "namespaceSelector": namespaces});
                json!({"match": matching, "labels": {"c": "z"}})
            };
            let policies =
                policies("MetadataPolicy", ["a", "b", "c", "d", "e"].into_iter().zip(selectors.into_iter().map(spec)));
            let within = if kind == "Pod" { "shop" } else { "" };
            let written = object(&json!({"kind": kind, "metadata": {"name": "o", "namespace": within, "labels": own}}));
            let namespace = namespaces
                .map(|labels| object(&json!({"kind": "Namespace", "metadata": {"name": "shop", "labels": labels}})));
            let target = Target::gather(&written, jiff::Timestamp::UNIX_EPOCH, |_| namespace.clone());

            let candidates = Candidates::of(&policies);
            let found = candidates.find(&target, written.labels().iter());
            for policy in policies.metas() {
                let is_found = found.iter().any(|it| it.meta.id == policy.id);
                reach.note("left out", !is_found);
                prop_assert!(is_found || !policy.scope.evaluate(&target).may_match());
            }
            Ok(())
        });
    }
}
