//! Evaluates compiled CEL expressions on clusters, within the cost limits.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cel::{Context, ExecutionError, Value, common::value::CowVal, context::VariableResolver};
use serde_json::{Value as Json, json};

use super::{Expression, library, meter::Meter, value};
use crate::{
    features::placement::decide::{cluster::Cluster, fleet::Fleet},
    k8s::{Field, Object},
};

/// The cost limit for one decision, which grows with each candidate cluster. A usual expression costs a few
/// hundred.
const MAX_DECISION_COST: u64 = 2_000_000;
const MAX_COST_PER_CLUSTER: u64 = 10_000;

/// Why an expression has no answer for a cluster.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The expression applies an operator or a function to a value of the wrong type, so it is the expression's fault.
    #[error("{0}")]
    Type(String),
    /// The cluster lacks a field, has a value that cannot be converted, or takes too much work.
    #[error("{0}")]
    Data(String),
}

impl From<ExecutionError> for Failure {
    fn from(error: ExecutionError) -> Self {
        match error {
            ExecutionError::NoSuchOverload(_)
            | ExecutionError::UnexpectedType { .. }
            | ExecutionError::ValuesNotComparable(..)
            | ExecutionError::UnsupportedBinaryOperator(..)
            | ExecutionError::UnsupportedIndex(..)
            | ExecutionError::UnsupportedKeyType(_)
            | ExecutionError::UnsupportedTargetType { .. }
            | ExecutionError::NotSupportedAsMethod { .. } => Self::Type(error.to_string()),
            _ => Self::Data(error.to_string()),
        }
    }
}

/// Evaluates the expressions of one decision, which share a cost budget.
pub struct Evaluator<'a> {
    fleet: &'a Fleet,
    /// The cost that may still be spent, or `None` once the budget is exceeded.
    budget: Option<u64>,
}

impl<'a> Evaluator<'a> {
    pub fn new(fleet: &'a Fleet, clusters: usize) -> Self {
        Self { fleet, budget: Some(MAX_DECISION_COST + MAX_COST_PER_CLUSTER * clusters as u64) }
    }

    /// Returns whether the expression is true for the cluster, and takes its cost out of the budget.
    pub fn evaluate(&mut self, expression: &Expression, cluster: &Cluster) -> Result<bool, Failure> {
        let budget = self.budget.ok_or_else(|| Failure::Data(TOO_MUCH_WORK.into()))?;
        let (meter, variables) = (Meter::default(), ClusterResolver { cluster, fleet: self.fleet });
        let mut context = Context::with_env(library::ENV.clone());
        context.set_variable_resolver(&variables);
        meter.install(&mut context);
        library::install(&mut context, &meter);
        // A panic in the `cel` crate must not let one tenant stop the process.
        let result = catch_unwind(AssertUnwindSafe(|| context.resolve(&expression.tree)));
        self.budget = budget.checked_sub(expression.nodes + meter.spent());
        match result {
            _ if meter.is_exhausted() => Err(Failure::Data(TOO_MUCH_WORK.into())),
            Ok(Ok(Value::Bool(is_true))) => Ok(is_true),
            Ok(Err(error)) => Err(error.into()),
            Ok(Ok(_)) => Err(Failure::Type("its result is no boolean".into())),
            Err(_) => Err(Failure::Data("it cannot be evaluated".into())),
        }
    }

    /// Fails if the budget was exceeded, because some expressions may then have been false for that reason alone.
    pub fn finish(self) -> Result<(), String> {
        self.budget.map(drop).ok_or_else(|| TOO_MUCH_WORK.into())
    }
}

const TOO_MUCH_WORK: &str = "the CEL expressions take too much work; simplify them";

struct ClusterResolver<'a> {
    cluster: &'a Cluster,
    fleet: &'a Fleet,
}

impl VariableResolver for ClusterResolver<'_> {
    fn resolve<'b>(&'b self, name: &str) -> Option<CowVal<'b, 'b>> {
        if name == library::VARIABLE {
            let value =
                self.cluster.cel_value.get_or_init(|| value::from_json(to_manifest(&self.cluster.object), true));
            return Some(CowVal::Borrowed(&**value));
        }
        let published = self.fleet.scores(self.cluster.name(), name.strip_prefix(library::SCORES)?)?;
        Some(CowVal::Owned(value::from_json(json!(published.scores), true)))
    }
}

/// Returns the cluster as OCM's Go types would serialise it: quantities are strings, and empty fields are absent.
fn to_manifest(cluster: &Object) -> Json {
    let mut manifest = json!({"metadata": {}, "spec": {"hubAcceptsClient": false}, "status": {"version": {}}});
    json_patch::merge(&mut manifest, &cluster.fields().unwrap_or_else(|_| json!({})));
    if let Some(metadata) = manifest.get_mut("metadata").and_then(Json::as_object_mut) {
        metadata.extend(Field::IN_METADATA.map(|field| (field.plural().into(), json!(cluster.strings(field)))));
        metadata.insert("generation".into(), cluster.generation.into());
    }
    for resources in ["/status/allocatable", "/status/capacity"] {
        let amounts = manifest.pointer_mut(resources).and_then(Json::as_object_mut).into_iter().flatten();
        amounts.filter(|(_, amount)| amount.is_number()).for_each(|(_, amount)| *amount = amount.to_string().into());
    }
    for part in manifest.as_object_mut().into_iter().flatten().filter_map(|(_, part)| part.as_object_mut()) {
        part.retain(|name, field| name == "version" || *field != json!([]) && *field != json!({}));
    }
    manifest
}
