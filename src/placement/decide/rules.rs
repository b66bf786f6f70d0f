//! A Placement's spec, compiled once. Each stage keeps its own flaw, which counts only if it runs.

use std::fmt;

use serde::de::IgnoredAny;

use super::{filter::Predicates, page::Grouping, score::Weights, taints::Tolerations};
use crate::{
    cluster::Object,
    placement::api::{self, PlacementSpec},
    policy::syntax,
};

/// Why a Placement is misconfigured.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flaw {
    /// As OCM names it. Most stages have no name.
    pub stage: Option<&'static str>,
    pub message: String,
}

/// So that `?` can pass on the flaw that a stage keeps.
impl From<&Self> for Flaw {
    fn from(flaw: &Self) -> Self {
        flaw.clone()
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.stage {
            Some(stage) => write!(f, "{stage}:{}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

pub struct Rules {
    /// Empty for all that are bound.
    pub sets: Vec<String>,
    /// `None` for all that qualify.
    pub count: Result<Option<usize>, Flaw>,
    pub predicates: Result<Predicates, Flaw>,
    pub tolerations: Result<Tolerations, Flaw>,
    pub weights: Result<Weights, Flaw>,
    pub grouping: Result<Grouping, Flaw>,
    /// The fields that are set and have no effect.
    pub ignored: Vec<&'static str>,
}

impl Rules {
    pub fn compile(placement: &Object) -> Self {
        let (spec, count) = match api::read::<PlacementSpec, IgnoredAny>(placement) {
            Ok((spec, _)) => {
                let count = spec.number_of_clusters.map(usize::try_from).transpose();
                (spec, count.map_err(|_| "numberOfClusters must not be negative".to_owned()))
            }
            Err(error) => (PlacementSpec::default(), Err(format!("cannot read the spec: {error}"))),
        };
        let count = match syntax::is_label_value(&placement.id.name) {
            true => count,
            false => Err("the name must be at most 63 characters, to fit in its decisions' label".into()),
        };
        let ignored = [
            ("spreadPolicy", spec.spread_policy["spreadConstraints"].get(0).is_some()),
            // OCM's CRD fills these two in.
            ("sortBy", spec.sort_by.is_some_and(|order| order != "ClusterName")),
            ("scoreRateLimit", spec.score_rate_limit.is_some_and(|limit| limit != "1m")),
        ];
        let unnamed = |message| Flaw { stage: None, message };
        Self {
            sets: spec.cluster_sets,
            count: count.map_err(unnamed),
            predicates: Predicates::compile(spec.predicates).map_err(Predicates::flaw),
            tolerations: Tolerations::compile(spec.tolerations)
                .map_err(|message| Flaw { stage: Some("TaintToleration"), message: message.into() }),
            weights: Weights::compile(spec.prioritizer_policy).map_err(unnamed),
            grouping: Grouping::compile(spec.decision_strategy.group_strategy).map_err(unnamed),
            ignored: ignored.into_iter().filter_map(|(field, is_set)| is_set.then_some(field)).collect(),
        }
    }

    pub fn admits_set(&self, name: &str) -> bool {
        self.sets.is_empty() || self.sets.iter().any(|set| set == name)
    }
}

/// Whether the scheduler must keep its hands off the Placement and its pages.
pub fn is_unscheduled(placement: &Object) -> bool {
    placement.deleting || placement.annotation(api::DISABLE_ANNOTATION) == Some("true")
}
