//! An object's JSON, read in one pass: the bulky parts of its metadata as values, and the rest as text.

use std::{fmt, sync::Arc};

use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, Visitor},
};

use super::{
    json::{Borrowed, Members},
    managers::Managers,
    string_map::StringMap,
};

pub struct Manifest<'a> {
    pub(super) metadata: Metadata<'a>,
    pub(super) others: Members<'a>,
}

#[derive(Default)]
pub(super) struct Metadata<'a> {
    pub labels: Option<StringMap>,
    pub annotations: Option<StringMap>,
    pub managers: Option<Arc<Managers>>,
    pub others: Members<'a>,
}

impl Manifest<'_> {
    /// Returns about how much room the object takes in etcd. It omits `managedFields`, which the API server drops from
    /// an object that would be too large with them.
    pub fn bytes(&self) -> usize {
        let Metadata { labels, annotations, others, .. } = &self.metadata;
        let as_text = self.others.values().chain(others.values()).map(|value| value.get().len());
        as_text.chain(labels.iter().chain(annotations).map(StringMap::bytes)).sum()
    }
}

impl<'a> Metadata<'a> {
    /// Parses one of the `others`. Returns the default if it is absent or null.
    pub fn member<T: Deserialize<'a> + Default>(&self, name: &str) -> serde_json::Result<T> {
        let value = self.others.get(name).map(|value| serde_json::from_str::<Option<T>>(value.get()));
        Ok(value.transpose()?.flatten().unwrap_or_default())
    }
}

// This is written by hand, because serde's `flatten` cannot keep members as text.
impl<'de: 'a, 'a> Deserialize<'de> for Manifest<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(ManifestVisitor)
    }
}

struct ManifestVisitor;

impl<'de> Visitor<'de> for ManifestVisitor {
    type Value = Manifest<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a Kubernetes object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let (mut metadata, mut others) = (None, Members::new());
        while let Some(name) = map.next_key::<Borrowed>()? {
            match &*name.0 {
                "metadata" => metadata = Some(map.next_value()?),
                _ => _ = others.insert(name, map.next_value()?),
            }
        }
        Ok(Manifest { metadata: metadata.ok_or_else(|| de::Error::missing_field("metadata"))?, others })
    }
}

impl<'de> Deserialize<'de> for Metadata<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Metadata::default())
    }
}

impl<'de> Visitor<'de> for Metadata<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object's metadata")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key::<Borrowed>()? {
            match &*name.0 {
                "labels" => self.labels = map.next_value()?,
                "annotations" => self.annotations = map.next_value()?,
                "managedFields" => self.managers = map.next_value()?,
                _ => _ = self.others.insert(name, map.next_value()?),
            }
        }
        Ok(self)
    }
}
