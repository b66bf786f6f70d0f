//! Counts the cost of an evaluation. The compiler inserts calls to the functions here, whose names users cannot
//! write.
//!
//! A unit of cost is one value, or eight bytes of text. Every value that is produced is charged by its size, which
//! covers all operations that take linear time. Loops and slower functions are charged before they start.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use cel::{
    Context, ExecutionError, FunctionContext, IdedExpr, Value,
    common::{
        ast::{CallExpr, Expr},
        types::{CelBytes, CelList, CelMap, CelOptional, CelString, CelUInt},
        value::{CowVal, Val},
    },
};

use super::value::{CallResult, failure, text};

/// `@weigh(value)` charges for the size of a value, and returns it.
pub const WEIGH: &str = "@weigh";
/// `@repeat(range, nodes)` charges for a loop over `range` whose body has that many nodes, and returns `range`.
pub const REPEAT: &str = "@repeat";
/// `@multiply(method, target, arguments…)` charges for one of the [`MULTIPLYING`] methods, and then calls it.
pub const MULTIPLY: &str = "@multiply";
/// The methods whose time or result can grow with the product of their operands' sizes, or by a value for each
/// byte.
pub const MULTIPLYING: [&str; 7] = ["format", "indexOf", "join", "lastIndexOf", "parseJSON", "replace", "split"];

const BYTES_PER_UNIT: u64 = 8;
/// The cost limit for one expression on one cluster. It also limits memory, at about 50 bytes a unit.
const MAX_EXPRESSION_COST: u64 = 250_000;

/// Counts the cost of one expression on one cluster. Its clones share the count.
#[derive(Clone, Default)]
pub struct Meter {
    charged: Arc<AtomicU64>,
}

impl Meter {
    pub fn spent(&self) -> u64 {
        self.charged.load(Relaxed).min(MAX_EXPRESSION_COST)
    }

    pub fn is_exhausted(&self) -> bool {
        self.charged.load(Relaxed) > MAX_EXPRESSION_COST
    }

    /// Adds to the cost, and fails if that exceeds the limit. Every later call then fails without computing
    /// `units`.
    pub fn charge(&self, units: impl FnOnce() -> u64) -> Result<(), ExecutionError> {
        if !self.is_exhausted() {
            self.charged.fetch_add(units().min(MAX_EXPRESSION_COST + 1), Relaxed);
        }
        if self.is_exhausted() { Err(failure("too much work")) } else { Ok(()) }
    }

    pub fn install(&self, context: &mut Context) {
        add_function(context, WEIGH, self, weigh);
        add_function(context, REPEAT, self, repeat);
        add_function(context, MULTIPLY, self, multiply);
    }
}

/// Adds a function that gets the meter as its first argument.
pub fn add_function(
    context: &mut Context,
    name: &str,
    meter: &Meter,
    function: for<'b, 'v> fn(&Meter, &mut FunctionContext<'b, 'v>) -> CallResult<'b, 'v>,
) {
    type Boxed = Box<dyn for<'b, 'v> Fn(&mut FunctionContext<'b, 'v>) -> CallResult<'b, 'v> + Send + Sync>;
    let meter = meter.clone();
    let boxed: Boxed = Box::new(move |call| function(&meter, call));
    let added = context.add_function(name, boxed);
    debug_assert_eq!(added, Ok(()));
}

fn weigh<'b, 'v>(meter: &Meter, call: &mut FunctionContext<'b, 'v>) -> CallResult<'b, 'v> {
    let value = call.args.pop().ok_or(ExecutionError::MissingArgumentOrTarget)?;
    meter.charge(|| weight(&*value)).map(|()| value)
}

fn repeat<'b, 'v>(meter: &Meter, call: &mut FunctionContext<'b, 'v>) -> CallResult<'b, 'v> {
    let nodes = call.args.pop().and_then(|nodes| nodes.downcast_ref::<CelUInt>().map(|nodes| *nodes.inner()));
    let range = call.args.pop().ok_or(ExecutionError::MissingArgumentOrTarget)?;
    let iterations = range.as_sizer().map_or(0, |range| range.size().inner().unsigned_abs());
    meter.charge(|| iterations.saturating_mul(nodes.unwrap_or(1))).map(|()| range)
}

fn multiply<'b, 'v>(meter: &Meter, call: &mut FunctionContext<'b, 'v>) -> CallResult<'b, 'v> {
    let method = text(call.args.first())?.to_owned();
    let operands = call.args.split_off(1);
    let (target, arguments) = operands.split_first().ok_or(ExecutionError::MissingArgumentOrTarget)?;
    let largest = || arguments.iter().map(|argument| weight(&**argument)).max().unwrap_or(1);
    meter.charge(|| (BYTES_PER_UNIT * weight(&**target)).saturating_mul(largest()))?;

    let mut scope = call.ptx.new_inner_scope();
    let mut names = operands.into_iter().enumerate().map(|(index, operand)| {
        scope.add_variable_as_val(format!("@{index}"), operand.into_owned());
        IdedExpr { id: 0, expr: Expr::Ident(format!("@{index}")) }
    });
    let expr = Expr::Call(CallExpr { func_name: method, target: names.next().map(Box::new), args: names.collect() });
    Value::resolve_val(&IdedExpr { id: 0, expr }, &scope).map(|result| CowVal::Owned(result.into_owned()))
}

fn weight(value: &dyn Val) -> u64 {
    1 + if let Some(text) = value.downcast_ref::<CelString>() {
        text.inner().len() as u64 / BYTES_PER_UNIT
    } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        bytes.inner().len() as u64 / BYTES_PER_UNIT
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().map(|item| weight(&**item)).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map.inner().iter().map(|(key, member)| weight(key.inner()) + weight(&**member)).sum()
    } else {
        value.downcast_ref::<CelOptional>().and_then(CelOptional::option).map_or(0, weight)
    }
}
