//! Lists the names that a CEL expression may use, and implements the functions among them that the `cel` crate
//! lacks.

use std::{
    ops::RangeInclusive,
    sync::{Arc, LazyLock},
};

use cel::{
    Context, DeclarationError, Env, ExecutionError, FunctionContext,
    common::{
        functions::Function,
        types::{CelBool, CelInt, CelList, DYN_TYPE, LIST_TYPE, STRING_TYPE},
        value::CowVal,
    },
};
use regex_lite::{Regex, RegexBuilder};

use super::{
    kubernetes,
    meter::{Meter, add_function},
    value::{CallResult, failure, from_json, text},
};

/// The variable through which an expression reads the cluster.
pub const VARIABLE: &str = "managedCluster";
/// This prefix and an AddOnPlacementScore's name form the name of the hidden variable that holds its scores.
pub const SCORES: &str = "@scores/";

/// The global functions, grouped by how many arguments they take. `METHODS` has the same layout.
const FUNCTIONS: [(&str, RangeInclusive<usize>); 4] = [
    ("optional.none", 0..=0),
    (
        "bool bytes double duration dyn int size string timestamp type uint isQuantity quantity \
         optional.of optional.ofNonZeroValue strings.quote",
        1..=1,
    ),
    ("isSemver semver", 1..=2),
    ("matches", 2..=2),
];
const METHODS: [(&str, RangeInclusive<usize>); 5] = [
    (
        "size hasValue value lowerAscii upperAscii trim reverse parseJSON major minor patch \
         sign isInteger asInteger asApproximateFloat",
        0..=0,
    ),
    (
        "join getFullYear getMonth getDayOfYear getDayOfMonth getDate getDayOfWeek getHours getMinutes \
         getSeconds getMilliseconds",
        0..=1,
    ),
    (
        "contains startsWith endsWith matches or orValue charAt format scores \
         compareTo isLessThan isGreaterThan add sub",
        1..=1,
    ),
    ("indexOf lastIndexOf split substring", 1..=2),
    ("replace", 2..=3),
];

pub fn is_declared(name: &str, is_method: bool, arguments: usize) -> bool {
    let table = if is_method { &METHODS[..] } else { &FUNCTIONS };
    table.iter().any(|(names, counts)| counts.contains(&arguments) && names.split(' ').any(|known| known == name))
}

pub fn is_type(name: &str) -> bool {
    ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"].contains(&name)
}

pub static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    let added = [cel::extensions::strings, declare, kubernetes::declare].iter().try_for_each(|add| add(&mut env));
    debug_assert_eq!(added, Ok(()));
    Arc::new(env)
});

fn declare(env: &mut Env) -> Result<(), DeclarationError> {
    let parse_json: Function = |args| {
        let json = serde_json::from_str(text(args.first())?).map_err(failure)?;
        Ok(CowVal::Owned(from_json(json, false)))
    };
    env.add_member_overload("parseJSON", "parseJSON", STRING_TYPE, vec![], parse_json)?;
    let first: Function = |args| Ok(CowVal::owned(CelInt::from(positions(&args)?.next().unwrap_or(-1))));
    env.add_member_overload("indexOf", "list.indexOf", LIST_TYPE, vec![DYN_TYPE], first)?;
    let last: Function = |args| Ok(CowVal::owned(CelInt::from(positions(&args)?.last().unwrap_or(-1))));
    env.add_member_overload("lastIndexOf", "list.lastIndexOf", LIST_TYPE, vec![DYN_TYPE], last)
}

/// Returns each position at which the first argument, a list, holds the second.
fn positions(args: &[CowVal]) -> Result<impl Iterator<Item = i64>, ExecutionError> {
    let [list, wanted] = args else { return Err(ExecutionError::MissingArgumentOrTarget) };
    let items = list.downcast_ref::<CelList>().map_or(&[][..], CelList::inner);
    Ok(items.iter().zip(0..).filter(|(item, _)| item.equals(&**wanted)).map(|(_, index)| index))
}

/// Adds the functions that need the meter or the variables of one evaluation.
pub fn install(context: &mut Context, meter: &Meter) {
    add_function(context, "matches", meter, matches);
    add_function(context, "scores", meter, |_, call| {
        let name = text(call.args.first())?;
        call.ptx.get_variable(format!("{SCORES}{name}")).ok_or_else(|| ExecutionError::no_such_key(name))
    });
}

fn matches<'b, 'v>(meter: &Meter, call: &mut FunctionContext<'b, 'v>) -> CallResult<'b, 'v> {
    let (target, pattern) = (text(call.this.as_ref().or(call.args.first()))?, text(call.args.last())?);
    meter.charge(|| pattern.len() as u64)?;
    let compiled = regex(pattern);
    let size = compiled.as_ref().map_or(REGEX_SIZES[1], |(_, size)| *size);
    meter.charge(|| (size / 512 * (target.len() + 16)) as u64)?;
    Ok(CowVal::owned(CelBool::from(compiled.map_err(failure)?.0.is_match(target))))
}

/// The limits on the compiled size of a small and of a large regular expression. Matching takes time in proportion
/// to that size, and a short pattern such as `(a{99}){99}` can make it large.
const REGEX_SIZES: [usize; 2] = [4 * 1024, 64 * 1024];

/// Compiles a pattern, and returns it with the smallest of [`REGEX_SIZES`] that it fits in.
pub fn regex(pattern: &str) -> Result<(Regex, usize), String> {
    let within = |size| RegexBuilder::new(pattern).size_limit(size).build().map(|regex| (regex, size));
    let [small, large] = REGEX_SIZES;
    within(small).or_else(|_| within(large)).map_err(|error| format!("invalid regular expression {pattern:?}: {error}"))
}
