//! Converts values and errors for the CEL functions that Trimtab implements.

use std::collections::HashMap;

use cel::{
    ExecutionError,
    common::{
        types::{CelBool, CelDouble, CelInt, CelList, CelMap, CelNull, CelString},
        value::{CowVal, Val},
    },
};
use serde_json::Value as Json;

/// What a CEL function returns.
pub type CallResult<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

pub fn failure(cause: impl ToString) -> ExecutionError {
    ExecutionError::InternalError(cause.to_string())
}

pub fn wrong_type(wanted: &str) -> ExecutionError {
    ExecutionError::UnexpectedType { got: "another type".into(), want: wanted.into() }
}

pub fn text<'a>(value: Option<&'a CowVal>) -> Result<&'a str, ExecutionError> {
    let string = value.and_then(|value| value.downcast_ref::<CelString>());
    string.map(CelString::inner).ok_or_else(|| wrong_type("a string"))
}

/// Converts JSON to a CEL value. Unless `has_integers` is set, every number becomes a double.
pub fn from_json(json: Json, has_integers: bool) -> Box<dyn Val> {
    match json {
        Json::Null => Box::new(CelNull),
        Json::Bool(boolean) => Box::new(CelBool::from(boolean)),
        Json::Number(number) => match number.as_i64().filter(|_| has_integers) {
            Some(integer) => Box::new(CelInt::from(integer)),
            None => Box::new(CelDouble::from(number.as_f64().unwrap_or(f64::NAN))),
        },
        Json::String(text) => Box::new(CelString::from(text)),
        Json::Array(items) => {
            Box::new(CelList::from(Vec::from_iter(items.into_iter().map(|item| from_json(item, has_integers)))))
        }
        Json::Object(members) => {
            let members = members.into_iter().map(|(name, member)| (name.into(), from_json(member, has_integers)));
            Box::new(CelMap::from(HashMap::from_iter(members)))
        }
    }
}
