//! Filters clusters by a Placement's predicates. A cluster passes if it matches any one of them.

use std::cell::OnceCell;

use super::{
    Cluster, Fleet, Misconfiguration,
    cel::{Evaluator, Expression},
    selector::ClusterSelector,
};
use crate::features::placement::api;

/// The most CEL expressions that a Placement may have. Each stays in memory, compiled, while the Placement exists.
const MAX_EXPRESSIONS: usize = 64;

pub struct Predicates(Vec<Predicate>);

struct Predicate {
    selector: ClusterSelector,
    expressions: Vec<Expression>,
}

impl Predicates {
    pub fn compile(predicates: Vec<api::Predicate>) -> Result<Self, String> {
        let counts = predicates.iter().map(|it| it.required_cluster_selector.cel_selector.cel_expressions.len());
        if counts.sum::<usize>() > MAX_EXPRESSIONS {
            return Err(format!("a Placement may have at most {MAX_EXPRESSIONS} CEL expressions"));
        }
        let compile = |api::Predicate { required_cluster_selector: it }| {
            let expressions = it.cel_selector.cel_expressions.iter().map(|source| Expression::compile(source));
            Ok(Predicate {
                selector: ClusterSelector::compile(it.selector)?,
                expressions: expressions
                    .collect::<Result<_, _>>()
                    .map_err(|why| format!("compilation failed: {why}"))?,
            })
        };
        predicates.into_iter().map(compile).collect::<Result<_, _>>().map(Self)
    }

    pub fn misconfiguration(message: String) -> Misconfiguration {
        Misconfiguration { stage: Some("Predicate"), message }
    }

    /// Returns the clusters that pass. It fails if the CEL expressions together exceed the cost limit.
    pub fn filter<'a>(&self, clusters: &[&'a Cluster], fleet: &Fleet) -> Result<Vec<&'a Cluster>, Misconfiguration> {
        let evaluator = Evaluator::new(fleet, clusters.len());
        let passes = |cluster: &&Cluster| self.any(cluster, |expression| evaluator.is_true(expression, cluster));
        let passing = clusters.iter().copied().filter(passes).collect();
        evaluator.finish().map(|()| passing).map_err(Self::misconfiguration)
    }

    /// Describes the first CEL error that made a cluster drop out. Scheduling treats such an error as a mismatch,
    /// so this is how a user finds a typo.
    pub fn first_failure(&self, clusters: &[&Cluster], fleet: &Fleet) -> Option<String> {
        let evaluator = Evaluator::new(fleet, clusters.len());
        clusters.iter().find_map(|cluster| {
            let failure = OnceCell::new();
            let passes = self.any(cluster, |expression| {
                evaluator.evaluate(expression, cluster).unwrap_or_else(|why| {
                    _ = failure.set(why);
                    false
                })
            });
            failure.get().filter(|_| !passes).map(|why| format!("a CEL expression fails for {}: {why}", cluster.name()))
        })
    }

    /// Whether the cluster would pass if every CEL expression were true.
    pub fn may_pass(&self, cluster: &Cluster) -> bool {
        self.any(cluster, |_| true)
    }

    fn any(&self, cluster: &Cluster, is_true: impl Fn(&Expression) -> bool) -> bool {
        self.0.is_empty() || self.0.iter().any(|it| it.selector.matches(cluster) && it.expressions.iter().all(&is_true))
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.0.iter().flat_map(|predicate| &predicate.expressions)
    }
}
