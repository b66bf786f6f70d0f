//! Filters clusters by a Placement's predicates. A cluster passes if it matches any one of them.

use super::{
    Cluster, Fleet,
    cel::{Evaluator, Expression, Failure},
    selector::ClusterSelector,
};
use crate::{features::placement::api, terminal::enumerated};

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

    /// Returns the clusters that pass. A CEL expression that fails on a cluster's data counts as false. It is an error
    /// if an expression has a type error, or if the expressions together exceed the cost limit.
    pub fn filter<'a>(&self, clusters: &[&'a Cluster], fleet: &Fleet) -> Result<Vec<&'a Cluster>, String> {
        let (mut evaluator, mut type_errors, mut has_held) =
            (Evaluator::new(fleet, clusters.len()), Vec::new(), Vec::new());
        let passes = |cluster: &&'a Cluster| {
            self.any(cluster, |expression| {
                let result = evaluator.evaluate(expression, cluster);
                match &result {
                    Ok(true) if expression.parses_json && !has_held.contains(&&expression.source) => {
                        has_held.push(&expression.source)
                    }
                    Err(Failure::Type(why)) => type_errors.push((expression, cluster.name(), why.clone())),
                    _ => {}
                }
                matches!(result, Ok(true))
            })
        };
        let passing = clusters.iter().copied().filter(passes).collect();
        // The types in parsed JSON are up to each cluster, and one cluster's odd claim must not stop a Placement.
        match type_errors.iter().find(|(expression, ..)| !has_held.contains(&&expression.source)) {
            Some((expression, cluster, why)) => {
                Err(format!("type error on {cluster} in {:.200}: {why:.300}", expression.source))
            }
            None => evaluator.finish().map(|()| passing),
        }
    }

    /// Names the first selector or expression of each predicate that the cluster does not match.
    pub fn mismatch(&self, cluster: &Cluster, evaluator: &mut Evaluator) -> String {
        let mismatches = self.0.iter().filter_map(|Predicate { selector, expressions }| {
            selector.mismatch(cluster).or_else(|| {
                let unmet = expressions.iter().find(|it| !matches!(evaluator.evaluate(it, cluster), Ok(true)))?;
                Some(format!("the CEL expression {:.200}", unmet.source))
            })
        });
        format!("does not match {}", enumerated(mismatches, "or"))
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

    fn any<'s>(&'s self, cluster: &Cluster, mut is_true: impl FnMut(&'s Expression) -> bool) -> bool {
        self.0.is_empty()
            || self.0.iter().any(|it| it.selector.matches(cluster) && it.expressions.iter().all(&mut is_true))
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.0.iter().flat_map(|predicate| &predicate.expressions)
    }
}
