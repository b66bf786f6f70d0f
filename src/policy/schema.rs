//! Checks a value against a CRD's schema, as the API server would on `kubectl apply`.
//!
//! The schema's CEL rules are not run. Compiling a policy finds the same mistakes, except for odd spellings such as
//! `05%`.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSONSchemaProps as Schema, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use regex_lite::Regex;
use serde_json::{Map, Value};

use super::api::Invalid;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UnknownFields {
    /// An unknown field is an error, because a misspelt `selector` would make a policy match everything.
    Refused,
    /// An unknown field is ignored, because the cluster's CRD may be newer than ours.
    Allowed,
}

/// Returns the first mistake in the value. `field` is the path of the value, for the error.
pub fn check(value: &Value, schema: &Schema, field: &str, unknown: UnknownFields) -> Result<(), Invalid> {
    let invalid = |cause: String| Err(Invalid::new(field, cause));
    let (found, size, limits) = match value {
        Value::Null => return invalid("it is empty".into()),
        Value::Bool(_) => ("boolean", None, [None; 2]),
        Value::Number(number) => {
            let limits = [schema.minimum, schema.maximum].map(|limit| limit.map(|limit| limit as i64));
            (if number.is_f64() { "number" } else { "integer" }, number.as_i64(), limits)
        }
        Value::String(text) => ("string", Some(text.chars().count() as i64), [schema.min_length, schema.max_length]),
        Value::Array(items) => ("array", Some(items.len() as i64), [schema.min_items, schema.max_items]),
        Value::Object(members) => {
            ("object", Some(members.len() as i64), [schema.min_properties, schema.max_properties])
        }
    };
    if let Some(wanted) =
        schema.type_.as_deref().filter(|wanted| *wanted != found && (*wanted, found) != ("number", "integer"))
    {
        let advice = if wanted == "string" { "; put it in quotes" } else { "" };
        return invalid(format!("its type must be {wanted}, not {found}{advice}"));
    }
    if let Some(choices) = schema.enum_.as_ref().filter(|choices| choices.iter().all(|choice| choice.0 != *value)) {
        let choices = Vec::from_iter(choices.iter().filter_map(|choice| choice.0.as_str()));
        return invalid(format!("{value} is none of {}", choices.join(", ")));
    }
    if let (Some(text), Some(pattern)) = (value.as_str(), &schema.pattern)
        && Regex::new(pattern).is_ok_and(|pattern| !pattern.is_match(text))
    {
        return invalid(format!("{value} does not match {pattern}"));
    }
    let measure = if value.is_number() { "it" } else { "its length" };
    match (size, limits) {
        (Some(size), [Some(least), _]) if size < least => {
            return invalid(format!("{measure} must be at least {least}"));
        }
        (Some(size), [_, Some(most)]) if size > most => return invalid(format!("{measure} must be at most {most}")),
        _ => {}
    }
    match (value, &schema.items) {
        (Value::Object(members), _) => check_members(members, schema, field, unknown),
        (Value::Array(items), Some(JSONSchemaPropsOrArray::Schema(schema))) => items
            .iter()
            .zip(0..)
            .try_for_each(|(item, index): (_, usize)| check(item, schema, &format!("{field}[{index}]"), unknown)),
        _ => Ok(()),
    }
}

fn check_members(
    members: &Map<String, Value>,
    schema: &Schema,
    field: &str,
    unknown: UnknownFields,
) -> Result<(), Invalid> {
    for (name, member) in members {
        match (schema.properties.as_ref(), &schema.additional_properties) {
            (Some(known), _) if let Some(schema) = known.get(name) => {
                check(member, schema, &format!("{field}.{name}"), unknown)?
            }
            (_, Some(JSONSchemaPropsOrBool::Schema(schema))) => {
                check(member, schema, &format!("{field}[{name:?}]"), unknown)?
            }
            (Some(known), _) if unknown == UnknownFields::Refused => {
                let known = Vec::from_iter(known.keys().map(String::as_str)).join(", ");
                let cause = format!("there is no such field; there are {known}");
                return Err(Invalid::new(format!("{field}.{name}"), cause));
            }
            _ => {}
        }
    }
    match schema.required.iter().flatten().find(|name| !members.contains_key(*name)) {
        Some(missing) => Err(Invalid::new(format!("{field}.{missing}"), "it is required")),
        None => Ok(()),
    }
}
