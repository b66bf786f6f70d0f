//! CEL predicates. Their authors are tenants, so an expression's size and work are bounded.

mod compile;
mod library;
mod measures;
mod meter;

use std::{
    cell::Cell,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::OnceLock,
};

use cel::{
    Context, Value,
    common::value::{CowVal, Val},
    context::VariableResolver,
};
use serde_json::{Value as Json, json};

pub use self::compile::Expression;
use self::meter::Meter;
use super::{Cluster, Fleet};
use crate::cluster::{Field, Object};

/// What the thread that compiles and evaluates needs for the deepest expression, unoptimised.
pub const STACK_BYTES: usize = 8 * 1024 * 1024;

const VARIABLE: &str = "managedCluster";
/// For one expression on one cluster. It also bounds the memory, at about 50 bytes a unit.
const EXPRESSION_COST: u64 = 250_000;
/// For one decision, and more for each candidate: a usual expression costs a few hundred.
const DECISION_COST: u64 = 2_000_000;
const DECISION_COST_PER_CLUSTER: u64 = 10_000;

/// A cluster as CEL sees it, built when an expression first asks.
#[derive(Default)]
pub struct Variable(OnceLock<Box<dyn Val>>);

/// The evaluations of one decision, which share a budget.
pub struct Evaluator<'a> {
    fleet: &'a Fleet,
    /// `None` once it is overdrawn.
    budget: Cell<Option<u64>>,
}

impl<'a> Evaluator<'a> {
    pub fn new(fleet: &'a Fleet, clusters: usize) -> Self {
        Self { fleet, budget: Cell::new(Some(DECISION_COST + DECISION_COST_PER_CLUSTER * clusters as u64)) }
    }

    /// An error, too much work and a result that is no boolean all mean no.
    pub fn holds(&self, expression: &Expression, cluster: &Cluster) -> bool {
        self.evaluate(expression, cluster) == Ok(true)
    }

    pub fn evaluate(&self, expression: &Expression, cluster: &Cluster) -> Result<bool, String> {
        let budget = self.budget.get().ok_or(TOO_MUCH_WORK)?;
        let (meter, variables) = (Meter::new(EXPRESSION_COST), Variables { cluster, fleet: self.fleet });
        let mut context = Context::with_env(library::ENV.clone());
        context.set_variable_resolver(&variables);
        meter.install(&mut context);
        library::install(&mut context, &meter);
        // A bug in the engine must not let one tenant stop the process.
        let result = catch_unwind(AssertUnwindSafe(|| context.resolve(&expression.tree)));
        self.budget.set(budget.checked_sub(expression.nodes + meter.spent()));
        match result {
            _ if meter.is_exhausted() => Err(TOO_MUCH_WORK.into()),
            Ok(Ok(Value::Bool(holds))) => Ok(holds),
            Ok(Err(error)) => Err(error.to_string()),
            _ => Err("its result is no boolean".into()),
        }
    }

    /// Fails if some answers were no only for want of budget.
    pub fn finish(self) -> Result<(), String> {
        self.budget.get().map(drop).ok_or_else(|| TOO_MUCH_WORK.into())
    }
}

const TOO_MUCH_WORK: &str = "the CEL expressions take too much work; simplify them";

struct Variables<'a> {
    cluster: &'a Cluster,
    fleet: &'a Fleet,
}

impl VariableResolver for Variables<'_> {
    fn resolve<'b>(&'b self, name: &str) -> Option<CowVal<'b, 'b>> {
        if name == VARIABLE {
            let value = self.cluster.variable.0.get_or_init(|| library::from_json(whole(&self.cluster.object), true));
            return Some(CowVal::Borrowed(&**value));
        }
        let published = self.fleet.scores(self.cluster.name(), name.strip_prefix(library::SCORES)?)?;
        Some(CowVal::Owned(library::from_json(json!(published.scores), true)))
    }
}

/// As OCM's Go types print it: quantities are strings, and what is empty is absent.
fn whole(cluster: &Object) -> Json {
    let mut whole = json!({"metadata": {}, "spec": {"hubAcceptsClient": false}, "status": {"version": {}}});
    json_patch::merge(&mut whole, &cluster.fields().unwrap_or_else(|_| json!({})));
    if let Some(metadata) = whole.get_mut("metadata").and_then(Json::as_object_mut) {
        metadata.extend(Field::IN_METADATA.map(|field| (field.plural().into(), json!(cluster.strings(field)))));
        metadata.insert("generation".into(), cluster.generation.into());
    }
    for resources in ["/status/allocatable", "/status/capacity"] {
        let amounts = whole.pointer_mut(resources).and_then(Json::as_object_mut).into_iter().flatten();
        amounts.filter(|(_, amount)| amount.is_number()).for_each(|(_, amount)| *amount = amount.to_string().into());
    }
    for part in whole.as_object_mut().into_iter().flatten().filter_map(|(_, part)| part.as_object_mut()) {
        part.retain(|name, field| name == "version" || *field != json!([]) && *field != json!({}));
    }
    whole
}
