//! Finds the few policies that may match an object, so that the others cost it nothing.

use std::{collections::HashMap, sync::Arc};

use super::Policies;
use crate::{
    cluster::ResourceName,
    policy::{Draft, Fact, Operator, Postings, Subject, Term},
};

/// Policies are filed by their places among the MetadataPolicies and then the NodePolicies.
#[derive(Debug, Default)]
pub struct Shortlist {
    by_selector: Postings<usize>,
    /// Those whose `selector` names no value.
    by_namespace_selector: Postings<usize>,
    /// The same, for an object whose Namespace cannot tell.
    without_values: HashMap<ResourceName, Vec<usize>>,
}

impl Shortlist {
    pub fn of(policies: &Policies) -> Self {
        let mut shortlist = Self::default();
        let (metadata, node) = (&policies.metadata, &policies.node);
        let of_metadata = metadata.iter().map(|it| (&it.head, it.rules.as_ref().map(|rules| &rules.defaults.scope)));
        let of_node = node.iter().map(|it| (&it.head, it.rules.as_ref().map(|rules| &rules.defaults.scope)));
        for (place, (head, scope)) in of_metadata.chain(of_node).enumerate() {
            let (Some(scope), filed) = (scope, Arc::new(place)) else { continue };
            for resource in &head.resources {
                if scope.selector.requirements().iter().any(|requirement| requirement.operator == Operator::In) {
                    shortlist.by_selector.insert_selector(resource.as_str(), &scope.selector, &filed);
                } else {
                    shortlist.by_namespace_selector.insert_selector(
                        resource.as_str(),
                        &scope.namespace_selector,
                        &filed,
                    );
                    shortlist.without_values.entry(resource.clone()).or_default().push(place);
                }
            }
        }
        shortlist
    }

    /// Sorted.
    pub fn for_draft(&self, subject: &Subject, draft: &Draft) -> Vec<usize> {
        let resource = &subject.object.id.resource;
        let mut places = Vec::new();
        if !self.by_selector.is_empty() {
            places
                .extend(self.by_selector.get(Term::of_labels(resource.as_str(), draft.labels())).map(|place| **place));
        }
        match &subject.namespace {
            Fact::Known(namespace) if !subject.is_a_namespace() => {
                let terms = Term::of_labels(resource.as_str(), namespace.labels().iter());
                places.extend(self.by_namespace_selector.get(terms).map(|place| **place));
            }
            _ => places.extend(self.without_values.get(resource).into_iter().flatten()),
        }
        places.sort_unstable();
        places.dedup();
        places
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
    use crate::policy::testing::{check, compile, object, selector};

    #[test]
    fn no_policy_that_may_match_is_left_off() {
        let selector = || selector(&["a", "b"], &["x", "y"]);
        let labels = || btree_map(select(vec!["a", "b"]), select(vec!["x", "y"]), 0..3);
        let case =
            (vec((selector(), selector()), 1..6), select(vec!["Pod", "Namespace"]), labels(), option::of(labels()));
        check(500, case, |(selectors, kind, own, namespaces), reach| {
            let policy = |(own, namespaces)| {
                let matching =
                    json!({"resources": ["pods", "namespaces"], "selector": own, "namespaceSelector": namespaces});
                compile("p", &json!({"match": matching, "labels": {"c": "z"}}))
            };
            let policies = Policies { metadata: selectors.into_iter().map(policy).collect(), ..Policies::default() };
            let within = if kind == "Pod" { "shop" } else { "" };
            let written = object(&json!({"kind": kind, "metadata": {"name": "o", "namespace": within, "labels": own}}));
            let namespace = namespaces
                .map(|labels| object(&json!({"kind": "Namespace", "metadata": {"name": "shop", "labels": labels}})));
            let subject = Subject::gather(&written, jiff::Timestamp::UNIX_EPOCH, |_| namespace.clone());
            let draft = Draft::of(&subject);

            let places = Shortlist::of(&policies).for_draft(&subject, &draft);
            for (place, (head, defaults)) in policies.keyed().enumerate() {
                reach.note("left off", !places.contains(&place));
                prop_assert!(places.contains(&place) || !defaults.judge(head, &subject, &draft).may_match());
            }
            Ok(())
        });
    }
}
