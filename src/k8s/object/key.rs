//! The name of one label, annotation or taint.

use std::{collections::BTreeMap, fmt, sync::Arc};

/// New values by key, where `None` removes the key.
pub type Edits = BTreeMap<Key, Option<String>>;

/// The part of an object that a key belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Field {
    Label,
    Annotation,
    /// A taint is named `key:Effect`, as kubectl writes it, because one key may have several effects.
    Taint,
}

impl Field {
    pub const IN_METADATA: [Self; 2] = [Self::Label, Self::Annotation];

    pub fn singular(self) -> &'static str {
        self.plural().trim_end_matches('s')
    }

    pub fn plural(self) -> &'static str {
        match self {
            Self::Label => "labels",
            Self::Annotation => "annotations",
            Self::Taint => "taints",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub field: Field,
    pub name: Arc<str>,
}

impl Key {
    pub fn new(field: Field, name: &str) -> Self {
        Self { field, name: name.into() }
    }

    pub fn label(name: &str) -> Self {
        Self::new(Field::Label, name)
    }

    pub fn annotation(name: &str) -> Self {
        Self::new(Field::Annotation, name)
    }

    pub fn taint(key: &str, effect: &str) -> Self {
        Self::new(Field::Taint, &format!("{key}:{effect}"))
    }

    /// This is equal for two taints that differ only in their effect.
    pub fn without_effect(&self) -> (Field, &str) {
        (self.field, self.name.split_once(':').map_or(&self.name, |(key, _)| key))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.field.singular(), self.name)
    }
}
