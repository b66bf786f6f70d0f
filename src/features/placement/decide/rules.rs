//! Compiles a Placement's spec and annotations, once for each change to them.
//!
//! Each stage's part is compiled separately, because an error in it counts only if that stage runs.

use super::{
    filter::Predicates, overlap::Overlap, page::Grouping, score::Weights, spread::Spread, taints::Tolerations,
};
use crate::{
    features::placement::api::{self, PlacementSpec},
    k8s::{Object, validation},
};

/// A mistake in a Placement's spec, which the condition PlacementMisconfigured reports. OCM's messages name the
/// stage for two kinds of mistake.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Misconfiguration {
    #[error("Predicate:{0}")]
    Predicate(String),
    #[error("TaintToleration:{0}")]
    Toleration(&'static str),
    #[error("{0}")]
    Other(String),
}

/// A Placement's spec, compiled.
pub struct PlacementRules {
    /// The sets to select from. An empty list means every set that is bound to the namespace.
    pub sets: Vec<String>,
    /// How many clusters to select. `None` means every feasible cluster.
    pub count: Result<Option<usize>, Misconfiguration>,
    pub predicates: Result<Predicates, Misconfiguration>,
    pub tolerations: Result<Tolerations, Misconfiguration>,
    pub weights: Result<Weights, Misconfiguration>,
    pub grouping: Result<Grouping, Misconfiguration>,
    pub spread: Result<Spread, Misconfiguration>,
    pub overlap: Result<Overlap, Misconfiguration>,
    /// The fields that are set and have no effect.
    pub ignored: Vec<&'static str>,
}

impl PlacementRules {
    pub fn compile(placement: &Object) -> Self {
        let (spec, count) = match api::spec::<PlacementSpec>(placement) {
            Ok(spec) => {
                let count = spec.number_of_clusters.map(usize::try_from).transpose();
                (spec, count.map_err(|_| "numberOfClusters must not be negative".to_owned()))
            }
            Err(error) => (PlacementSpec::default(), Err(format!("cannot read the spec: {error}"))),
        };
        let count = match validation::is_label_value(&placement.id.name) {
            true => count,
            false => Err("the name must be at most 63 characters, to fit in its decisions' label".into()),
        };
        let ignored = [
            // OCM's CRD fills these two in.
            ("sortBy", spec.sort_by.is_some_and(|order| order != "ClusterName")),
            ("scoreRateLimit", spec.score_rate_limit.is_some_and(|limit| limit != "1m")),
        ];
        Self {
            sets: spec.cluster_sets,
            count: count.map_err(Misconfiguration::Other),
            predicates: Predicates::compile(spec.predicates).map_err(Misconfiguration::Predicate),
            tolerations: Tolerations::compile(spec.tolerations).map_err(Misconfiguration::Toleration),
            weights: Weights::compile(spec.prioritizer_policy).map_err(Misconfiguration::Other),
            grouping: Grouping::compile(spec.decision_strategy.group_strategy).map_err(Misconfiguration::Other),
            spread: Spread::compile(spec.spread_policy).map_err(Misconfiguration::Other),
            overlap: Overlap::compile(placement.annotation(api::OVERLAP_ANNOTATION)).map_err(Misconfiguration::Other),
            ignored: ignored.into_iter().filter_map(|(field, is_set)| is_set.then_some(field)).collect(),
        }
    }

    pub fn allows_set(&self, name: &str) -> bool {
        self.sets.is_empty() || self.sets.iter().any(|set| set == name)
    }
}

/// Whether the scheduler must leave the Placement and its pages alone.
pub fn is_skipped(placement: &Object) -> bool {
    placement.deleting || placement.annotation(api::DISABLE_ANNOTATION) == Some("true")
}
