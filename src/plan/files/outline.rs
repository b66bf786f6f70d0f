//! Parses a YAML document into its structure and line numbers, without its values, to find the line of a field.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::Spanned;

/// The children of a YAML node. Each has the spellings by which a path can name it, its line, and its own children.
#[derive(Default)]
pub struct Outline(Vec<(Vec<String>, u64, Outline)>);

impl Outline {
    /// Returns the line of a path such as `.spec.labels["team"]`, or of its longest prefix that the document has.
    pub fn line_of(document: &Spanned<Self>, mut path: &str) -> u64 {
        let (mut node, mut line) = (&document.value, document.referenced.line());
        loop {
            let steps =
                node.0.iter().flat_map(|(names, line, child)| names.iter().map(move |name| (name, line, child)));
            let matches = steps.filter_map(|(name, line, child)| {
                let rest = path.strip_prefix(name).filter(|rest| rest.is_empty() || rest.starts_with(['.', '[']))?;
                Some((rest, *line, child))
            });
            match matches.min_by_key(|(rest, ..)| rest.len()) {
                Some(step) => (path, line, node) = step,
                None => return line,
            }
        }
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! leaves {
    ($($visit:ident($($value:ty)?)),*) => {$(
        fn $visit<E: Error>(self $(, _: $value)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("YAML")
    }

    leaves!(
        visit_unit(),
        visit_none(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.push((vec![format!("[{}]", self.0.len())], item.referenced.line(), item.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, child)) = entries.next_entry::<Spanned<String>, Self>()? {
            self.0.push((vec![format!(".{}", key.value), format!("[{:?}]", key.value)], key.referenced.line(), child));
        }
        Ok(self)
    }
}
