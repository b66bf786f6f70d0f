//! Lists the filters that templates may use, and charges for what each is about to do before it runs.

use std::{collections::BTreeMap, sync::LazyLock};

use minijinja::{
    Environment, Error, ErrorKind, State, Value,
    value::{Rest, ValueKind, ValueOrKwargs},
};

use super::{
    fuel::{self, ITEM_BYTES, Size},
    regex, text,
};

/// How a filter treats its arguments.
#[derive(Clone, Copy)]
enum Class {
    /// It only looks up the length of its input.
    Length,
    /// It passes over its arguments about once.
    OnePass,
    /// It turns this many of its first arguments into text.
    Text(usize),
    /// It passes over its other arguments again for each item of its input.
    PerItem,
}

/// A filter that a new version of minijinja adds is unknown to templates until it is listed here. Check first what it
/// allocates: anything beyond a small multiple of its arguments' size belongs in [`extra_bytes`].
const ALLOWED: [(Class, &str); 7] = [
    (Class::Length, "count length"),
    (Class::OnePass, "abs attr batch bool chain d default dictsort first float format int items last lines list"),
    (Class::OnePass, "reverse round slice split string tojson zip"),
    (Class::Text(1), "capitalize e escape indent lower pprint safe title upper urlencode"),
    (Class::Text(2), "regex_search trim"),
    (Class::Text(3), "regex_replace replace"),
    (Class::PerItem, "groupby join map max min reject rejectattr select selectattr sort sum unique"),
];

/// Each allowed filter has a metered version, whose name is not an identifier.
static METERED: LazyLock<BTreeMap<&str, (Class, String)>> = LazyLock::new(|| {
    let names = ALLOWED.into_iter().flat_map(|(class, names)| names.split(' ').map(move |name| (class, name)));
    names.map(|(class, name)| (name, (class, format!("#{name}")))).collect()
});

/// Returns the name under which the engine has the metered version of a filter, if templates may use that filter.
pub fn metered(name: &str) -> Option<&'static str> {
    METERED.get(name).map(|(_, metered)| metered.as_str())
}

#[cfg(test)]
pub fn names() -> Vec<&'static str> {
    METERED.keys().copied().collect()
}

pub fn add_to(engine: &mut Environment<'static>) {
    engine.add_filter("string", text::print);
    engine.add_filter("join", text::join);
    regex::add_to(engine);
    for (&name, (class, metered)) in METERED.iter() {
        engine.add_filter(metered.as_str(), move |state: &mut State, arguments: Rest<ValueOrKwargs>| {
            apply(state, name, *class, arguments.into_values())
        });
    }
}

fn apply(state: &mut State, name: &str, class: Class, mut arguments: Vec<Value>) -> Result<Value, Error> {
    // This also limits how deep `map('map', 'map', …)` recurses.
    state.consume_fuel(arguments.len() as u64)?;
    if name == "format" {
        arguments = text::one_value_per_field(state, &arguments)?;
    }
    if !matches!(class, Class::Length) {
        charge(state, name, class, &arguments)?;
    }
    if let Class::Text(count) = class {
        for argument in arguments.iter_mut().take(count).filter(|argument| !argument.is_kwargs()) {
            *argument = text::printable(state, argument)?;
        }
    }
    if let ("map", [_, filter, ..]) = (name, &mut arguments[..])
        && let Some(name) = filter.as_str()
    {
        *filter = metered(name).ok_or(ErrorKind::UnknownFilter)?.into();
    }
    let result = state.apply_filter(name, &arguments)?;
    let result = fuel::charge_for_result(state, &result)?;
    // `chain` returns a view of its arguments, which is as lazy as an iterator.
    match (name, result.kind()) {
        ("chain", ValueKind::Map) => Ok(Value::from_pairs(fuel::pairs(&result))),
        ("chain", _) => fuel::to_list(&result),
        _ => Ok(result),
    }
}

fn charge(state: &State, name: &str, class: Class, arguments: &[Value]) -> Result<(), Error> {
    let size = fuel::charge_for_input(state, arguments)?;
    let (input, others) = arguments.split_first().ok_or(ErrorKind::MissingArgument)?;
    let bytes_per_item = match (name, class) {
        // A sum of strings or lists copies what it has so far for each item.
        ("sum", _) if argument(arguments, 2, "start").is_some_and(|start| !start.is_number()) => size.bytes,
        ("trim", _) | (_, Class::PerItem) => Size::of(others)?.bytes,
        _ => 0,
    };
    if bytes_per_item > 0 {
        fuel::charge_for_reading(state, bytes_per_item.saturating_mul(input.len().unwrap_or(size.bytes)))?;
    }
    fuel::charge_for_building(state, extra_bytes(name, arguments, size))
}

/// Estimates the memory that a filter allocates before minijinja charges for it, where that can be far more than the
/// size of its arguments.
fn extra_bytes(name: &str, arguments: &[Value], size: Size) -> usize {
    let number = |index, name| argument(arguments, index, name).and_then(|number| usize::try_from(number).ok());
    let input = arguments.first().and_then(Value::as_str).unwrap_or_default();
    match name {
        "tojson" => number(1, "indent").unwrap_or(0).saturating_mul(2 * size.indents),
        "pprint" => 4 * 2 * size.indents,
        "lines" => input.lines().count() * ITEM_BYTES,
        "split" => {
            let parts = match arguments.get(1).and_then(Value::as_str) {
                Some(separator) => input.split(separator).count(),
                None => input.split_whitespace().count(),
            };
            parts.min(number(2, "maxsplits").unwrap_or(parts)) * ITEM_BYTES
        }
        // Even a batch of one item has room for this many.
        "batch" => number(1, "count").unwrap_or(0).min(1024) * ITEM_BYTES,
        "slice" => number(1, "count").unwrap_or(0).saturating_mul(ITEM_BYTES),
        // Each of several attributes is copied from each item.
        "sort" => {
            let attributes = argument(arguments, 1, "attribute").unwrap_or_default();
            let items = arguments.first().and_then(Value::len).unwrap_or(0);
            attributes.as_str().unwrap_or_default().matches(',').count() * (size.bytes + items * ITEM_BYTES)
        }
        _ => 0,
    }
}

/// Returns an argument that can be given by position or by name. The filter's input is at position 0.
fn argument(arguments: &[Value], index: usize, name: &str) -> Option<Value> {
    let is_given = |value: &Value| !(value.is_none() || value.is_undefined() || value.is_kwargs());
    let named = || arguments.last().filter(|last| last.is_kwargs())?.get_attr(name).ok();
    arguments.get(index).cloned().filter(is_given).or_else(named).filter(is_given)
}
