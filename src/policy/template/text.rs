//! Turns values into text as YAML spells them, such as `true`. minijinja would follow Python and print `True`.

use std::{fmt, slice, sync::Arc};

use minijinja::{
    Error, ErrorKind, State, Value, filters,
    value::{Kwargs, Object, ObjectRepr, Tuple, ValueKind},
};

use super::fuel::{self, Size};

/// Stands in for a boolean in a value that is about to become text.
#[derive(Debug)]
struct Boolean(bool);

impl Object for Boolean {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)
    }
}

/// Returns a value that prints as this one does, but for its booleans. It is good for nothing except printing.
pub fn printable(state: &State, value: &Value) -> Result<Value, Error> {
    fn copy(value: Value) -> Value {
        let items = || Vec::from_iter(value.try_iter().into_iter().flatten().map(copy));
        match value.kind() {
            ValueKind::Bool => Value::from_object(Boolean(value.is_true())),
            ValueKind::Map => Value::from_pairs(fuel::pairs(&value).map(|(key, member)| (copy(key), copy(member)))),
            ValueKind::Seq if value.is_tuple() => Tuple::from(items()).into(),
            ValueKind::Seq | ValueKind::Iterable => items().into(),
            _ => value.clone(),
        }
    }
    match fuel::charge_for_input(state, slice::from_ref(value))? {
        Size { has_boolean: true, bytes, .. } => fuel::charge_for_building(state, bytes).map(|()| copy(value.clone())),
        _ => Ok(value.clone()),
    }
}

/// Converts a value to text, for the output, for `~` and for the `string` filter.
pub fn print(state: &State, value: &Value) -> Result<Value, Error> {
    match value.kind() {
        ValueKind::None => Err(Error::new(ErrorKind::InvalidOperation, "the result is none")),
        _ => filters::string(state, &printable(state, value)?),
    }
}

/// Replaces minijinja's `join` filter, which prints an undefined item as nothing and the others as Python would.
pub fn join(
    state: &mut State,
    items: &Value,
    joiner: Option<Value>,
    attribute: Option<Value>,
    named: Kwargs,
) -> Result<Value, Error> {
    let joiner = printable(state, &joiner.or(named.get("d")?).unwrap_or_else(|| "".into()))?;
    let mut items = items.clone();
    if let Some(attribute) = attribute.or(named.get("attribute")?) {
        items = state.apply_filter("map", &[items, Kwargs::from_iter([("attribute", attribute)]).into()])?;
    }
    named.assert_all_used()?;
    let printed = state.apply_filter("map", &[items, "string".into()])?;
    Value::from_function(filters::join).call(state, &[printed, joiner])
}

/// Rewrites the arguments of `format` to have one value for each field, in order. A value that several `%(name)s`
/// repeat is then measured each time, and a boolean can be text for `%s` and still a number for `%d`.
pub fn one_value_per_field(state: &State, arguments: &[Value]) -> Result<Vec<Value>, Error> {
    let invalid = |cause| Error::new(ErrorKind::InvalidOperation, cause);
    let (format, given) = arguments.split_first().ok_or(ErrorKind::MissingArgument)?;
    let mut rest = format.as_str().ok_or_else(|| invalid("the format is not a string"))?;
    let (mut unnamed, mut values, mut in_order) = (String::new(), Vec::new(), given.iter());
    while let Some((before, field)) = rest.split_once('%') {
        unnamed.extend([before, "%"]);
        if let Some(after) = field.strip_prefix('%') {
            unnamed.push('%');
            rest = after;
            continue;
        }
        let value;
        (value, rest) = match field.strip_prefix('(').and_then(|field| field.split_once(')')) {
            Some((name, after)) => (given.first().and_then(|map| map.get_attr(name).ok()), after),
            None => (in_order.next().cloned(), field),
        };
        let value = value.ok_or_else(|| invalid("a field of the format has no value"))?;
        state.consume_fuel(1)?;
        values.push(match rest.chars().find(|c| !"#-+ .0123456789hlL".contains(*c)) {
            Some('s') => printable(state, &value)?,
            Some('a'..='z' | 'A'..='Z') => value,
            _ => return Err(invalid("a field of the format has no type, such as the s of %s")),
        });
    }
    unnamed.push_str(rest);
    values.insert(0, if format.is_safe() { Value::from_safe_string(unnamed) } else { unnamed.into() });
    Ok(values)
}
