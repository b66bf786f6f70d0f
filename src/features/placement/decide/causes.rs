//! Says why a Placement has not selected a cluster, for `trimtab plan` and for the log.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Cluster, CycleState, Name, PlacementRules, Stages, cel::Evaluator};
use crate::terminal::enumerated;

/// The stage at which a cluster drops out. The first three have the names that OCM gives them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Stage {
    ClusterSets,
    Predicate,
    TaintToleration,
    Spread,
    Ranking,
}

/// Clusters that are not selected, grouped by the stage that dropped them and by the cause.
pub type Causes = BTreeMap<(Stage, String), Vec<Name>>;

impl Stages<'_> {
    /// Explains each of these clusters that is not selected. The Placement must not be misconfigured.
    pub fn causes<'n>(
        &self,
        names: impl IntoIterator<Item = &'n Name>,
        rules: &PlacementRules,
        state: &CycleState,
    ) -> Causes {
        let mut selected = self.selection.clusters.clone();
        selected.sort_unstable_by_key(|it| it.name());
        let (mut causes, mut evaluator) = (Causes::new(), Evaluator::new(state.fleet, self.candidates.len()));
        for name in names.into_iter().filter(|name| !has(&selected, name)) {
            let cause = match state.fleet.clusters.get(name) {
                None => (Stage::ClusterSets, "no longer exists".into()),
                Some(cluster) if cluster.object.deleting => (Stage::ClusterSets, "is being deleted".into()),
                Some(_) if !has(&self.candidates, name) => (Stage::ClusterSets, outside_the_sets(rules, state)),
                Some(cluster) if !has(&self.matching, name) => {
                    let mismatch = rules.predicates.as_ref().map(|it| it.mismatch(cluster, &mut evaluator));
                    (Stage::Predicate, mismatch.unwrap_or_default())
                }
                Some(cluster) => match rules.tolerations.as_ref().map(|it| it.tolerate(cluster, state)) {
                    Ok(Err(taint)) => (Stage::TaintToleration, format!("has the untolerated taint {}", taint.key)),
                    _ => self.passed_over(cluster),
                },
            };
            causes.entry(cause).or_default().push(name.clone());
        }
        causes
    }

    fn passed_over(&self, cluster: &Cluster) -> (Stage, String) {
        let ruled_out = self.selection.ruled_out.iter().find(|(it, _)| it.name() == cluster.name());
        let displaced = self.selection.displaced.iter().find(|(it, _)| it.name() == cluster.name());
        match (ruled_out.map(|(_, key)| (key, key.domain(cluster))), displaced) {
            (Some((key, Some(domain))), _) => (Stage::Spread, format!("would exceed maxSkew for the {key}={domain}")),
            (Some((key, None)), _) => (Stage::Spread, format!("lacks the {key}")),
            (None, Some((_, successor))) => (Stage::Ranking, format!("scores less than {}", successor.name())),
            (None, None) => (Stage::Ranking, "has no place within numberOfClusters and spreadPolicy".into()),
        }
    }
}

/// Whether the list, which is sorted by name, has this cluster.
fn has(clusters: &[&Cluster], name: &Name) -> bool {
    clusters.binary_search_by(|it| it.name().cmp(name)).is_ok()
}

fn outside_the_sets(rules: &PlacementRules, state: &CycleState) -> String {
    let sets = state.fleet.bound_sets(&state.placement.namespace).filter(|(name, _)| rules.allows_set(name));
    match enumerated(sets.map(|(name, _)| name.to_string()), "or").as_str() {
        "" => "is in no set that the Placement may use".into(),
        sets => format!("is not in the set {sets}"),
    }
}
