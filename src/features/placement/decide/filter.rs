//! Filters clusters by a Placement's predicates. A cluster passes if it matches any one of them.

use super::{
    Cluster, Fleet,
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
            let selector = ClusterSelector::compile(it.selector)?;
            let compiled = it.cel_selector.cel_expressions.iter().map(|source| Expression::compile(source));
            let expressions = compiled.collect::<Result<_, _>>().map_err(|why| format!("compilation failed: {why}"))?;
            Ok(Predicate { selector, expressions })
        };
        predicates.into_iter().map(compile).collect::<Result<_, _>>().map(Self)
    }

    /// Returns the clusters that pass. A CEL expression that fails counts as false, but it is an error if the
    /// expressions together exceed the cost limit.
    pub fn filter<'a>(&self, clusters: &[&'a Cluster], fleet: &Fleet) -> Result<Vec<&'a Cluster>, String> {
        let mut evaluator = Evaluator::new(fleet, clusters.len());
        let passes =
            |cluster: &&Cluster| self.any(cluster, |expression| evaluator.evaluate(expression, cluster) == Ok(true));
        let passing = clusters.iter().copied().filter(passes).collect();
        evaluator.finish().map(|()| passing)
    }

    /// Describes the first CEL error that made a cluster drop out. Scheduling treats such an error as a mismatch,
    /// so this is how a user finds a typo.
    pub fn first_failure(&self, clusters: &[&Cluster], fleet: &Fleet) -> Option<String> {
        let mut evaluator = Evaluator::new(fleet, clusters.len());
        clusters.iter().find_map(|cluster| {
            let mut failure = None;
            let passes = self.any(cluster, |expression| {
                evaluator.evaluate(expression, cluster).unwrap_or_else(|why| {
                    failure.get_or_insert(why);
                    false
                })
            });
            failure.filter(|_| !passes).map(|why| format!("a CEL expression fails for {}: {why}", cluster.name()))
        })
    }

    /// Whether the cluster would pass if every CEL expression were true.
    pub fn may_pass(&self, cluster: &Cluster) -> bool {
        self.any(cluster, |_| true)
    }

    fn any(&self, cluster: &Cluster, mut is_true: impl FnMut(&Expression) -> bool) -> bool {
        self.0.is_empty()
            || self.0.iter().any(|it| it.selector.matches(cluster) && it.expressions.iter().all(&mut is_true))
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.0.iter().flat_map(|predicate| &predicate.expressions)
    }
}
