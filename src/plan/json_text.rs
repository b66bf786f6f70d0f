//! JSON that a plan keeps for each of many objects.

use std::fmt;

use serde::{Serialize, Serializer, de::DeserializeOwned, ser::Error};
use serde_json::Value;

/// A value that is kept as text, which takes a tenth of the memory that a parsed tree does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JsonText(Box<str>);

impl JsonText {
    pub fn of(value: impl Serialize) -> Self {
        Self(serde_json::to_string(&value).unwrap_or_default().into())
    }

    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(&self.0)
    }
}

impl fmt::Display for JsonText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Serialize for JsonText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.parse::<Value>().map_err(Error::custom)?.serialize(serializer)
    }
}
