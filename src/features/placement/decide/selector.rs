//! Validates and compiles the label and claim selectors of sets, predicates and decision groups.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

use super::Cluster;
use crate::{
    features::placement::api,
    k8s::{Operator, Requirement, Selector},
};

pub struct ClusterSelector {
    labels: Selector,
    claims: Selector,
}

impl ClusterSelector {
    pub fn compile(selector: api::ClusterSelector) -> Result<Self, String> {
        let match_expressions = Some(selector.claim_selector.match_expressions);
        let claims = of_labels(LabelSelector { match_labels: None, match_expressions })?;
        Ok(Self { labels: of_labels(selector.label_selector)?, claims })
    }

    pub fn matches(&self, cluster: &Cluster) -> bool {
        self.labels.matches(cluster.labels()) && self.claims.matches(&cluster.claims)
    }

    /// Names the selector that the cluster does not match.
    pub fn mismatch(&self, cluster: &Cluster) -> Option<String> {
        match (self.labels.matches(cluster.labels()), self.claims.matches(&cluster.claims)) {
            (false, _) => Some(format!("the label selector {}", self.labels)),
            (true, false) => Some(format!("the claim selector {}", self.claims)),
            (true, true) => None,
        }
    }
}

pub fn of_labels(selector: LabelSelector) -> Result<Selector, String> {
    let labels = selector.match_labels.unwrap_or_default();
    let expressions = selector.match_expressions.unwrap_or_default();
    let labels = labels.into_iter().map(|(key, value)| Ok(Requirement::new(&key, Operator::In, [value])));
    let expressions = expressions.into_iter().map(|LabelSelectorRequirement { key, operator, values }| {
        let known = serde_json::from_value(operator.as_str().into())
            .map_err(|_| format!("{operator:?} is not a valid label selector operator"))?;
        Ok(Requirement::new(&key, known, values.unwrap_or_default()))
    });
    let selector = labels.chain(expressions).collect::<Result<Selector, String>>()?;
    selector.check().map(|()| selector)
}
