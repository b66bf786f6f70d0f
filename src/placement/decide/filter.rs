//! Predicates: a cluster passes if it matches any one of them.

use std::cell::OnceCell;

use super::{
    Cluster, Flaw, Fleet,
    cel::{Evaluator, Expression},
    selector::ClusterSelector,
};
use crate::placement::api;

/// In one Placement. Each is kept compiled for as long as it exists.
const MOST_EXPRESSIONS: usize = 64;

pub struct Predicates(Vec<Predicate>);

struct Predicate {
    selector: ClusterSelector,
    expressions: Vec<Expression>,
}

impl Predicates {
    pub fn compile(predicates: Vec<api::Predicate>) -> Result<Self, String> {
        let counts = predicates.iter().map(|it| it.required_cluster_selector.cel_selector.cel_expressions.len());
        if counts.sum::<usize>() > MOST_EXPRESSIONS {
            return Err(format!("a Placement may have at most {MOST_EXPRESSIONS} CEL expressions"));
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

    pub fn flaw(message: String) -> Flaw {
        Flaw { stage: Some("Predicate"), message }
    }

    /// Fails if the expressions take too much work in all.
    pub fn filter<'a>(&self, clusters: &[&'a Cluster], fleet: &Fleet) -> Result<Vec<&'a Cluster>, Flaw> {
        let evaluator = Evaluator::new(fleet, clusters.len());
        let passes = |cluster: &&Cluster| self.any(cluster, |expression| evaluator.holds(expression, cluster));
        let passing = clusters.iter().copied().filter(passes).collect();
        evaluator.finish().map(|()| passing).map_err(Self::flaw)
    }

    /// An expression that fails only drops the cluster, so a typo looks like a mismatch. This tells them apart.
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

    /// Whether it passes if every expression holds.
    pub fn may_pass(&self, cluster: &Cluster) -> bool {
        self.any(cluster, |_| true)
    }

    fn any(&self, cluster: &Cluster, holds: impl Fn(&Expression) -> bool) -> bool {
        self.0.is_empty() || self.0.iter().any(|it| it.selector.matches(cluster) && it.expressions.iter().all(&holds))
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.0.iter().flat_map(|predicate| &predicate.expressions)
    }
}
