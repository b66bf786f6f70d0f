//! Cuts a YAML stream into documents and types their values, both as kubectl does.

use std::{borrow::Cow, fmt, ops::Range};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};
use serde_saphyr::{DuplicateKeyPolicy, MergeKeyPolicy, NonFiniteFloatPolicy, Spanned, UserMessageFormatter};

/// The size limit for a file, enough for `kubectl get -o yaml` of some 50,000 objects. A larger cluster is read
/// live.
pub const MAX_FILE_BYTES: usize = 256 * 1024 * 1024;
/// The nesting limit for a document. A CRD that contains a Pod template is about 30 levels deep.
const MAX_DEPTH: usize = 100;
/// A document is parsed again for each commit hash that looks like a huge number, until this much is parsed.
const MAX_REPARSED_BYTES: usize = 32 * 1024 * 1024;

/// A mistake, with its line in the text that was given.
pub struct Mistake {
    pub line: u64,
    pub cause: String,
}

/// Returns the byte range of each document. kubectl cuts at every line that starts with `---`, before it parses.
pub fn split(text: &str) -> Result<Vec<Range<usize>>, Mistake> {
    let (mut documents, mut start, mut end) = (Vec::new(), 0, 0);
    for (line, number) in text.split_inclusive('\n').zip(1..) {
        if let Some(rest) = line.strip_prefix("---").map(str::trim) {
            if !rest.is_empty() && !rest.starts_with('#') {
                return Err(Mistake { line: number, cause: "only a comment may follow `---` on its line".into() });
            }
            documents.push(std::mem::replace(&mut start, end + line.len())..end);
        }
        end += line.len();
    }
    documents.push(start..end);
    Ok(documents)
}

/// Parses one of the documents that [`split`] has found. One that is empty gives null.
pub fn parse(text: &str) -> Result<Value, Mistake> {
    let (mut text, mut reparses) = (Cow::from(text), 0..=MAX_REPARSED_BYTES / text.len().max(1));
    let mut documents = loop {
        let error = match documents::<Node>(&text, NonFiniteFloatPolicy::Reject) {
            Ok(documents) => break documents.into_iter(),
            Err(error) => error,
        };
        // kubectl takes a number that is too large for a float, such as the commit hash 12e4567, for a string.
        if let serde_saphyr::Error::NonFiniteFloat { value, location } = &error
            && value.contains(|c: char| c.is_ascii_digit())
            && let Some(start) = location.span().byte_offset().map(|offset| offset as usize)
            && text.get(start..).is_some_and(|rest| rest.starts_with(value))
            && reparses.next().is_some()
        {
            text.to_mut().replace_range(start..start + value.len(), &format!("'{value}'"));
            continue;
        }
        let line = error.location().map_or(1, |at| at.line());
        return Err(Mistake { line, cause: error.render_with_formatter(&UserMessageFormatter) });
    };
    let first = documents.next().map(|document| document.value.0).unwrap_or_default();
    match documents.find(|document| !document.value.0.is_null()) {
        None => Ok(first),
        Some(lost) => {
            let cause = "kubectl would pass over this document; put a line with `---` before it".into();
            Err(Mistake { line: lost.referenced.line(), cause })
        }
    }
}

/// The size limits are so high that only expanding aliases can reach them in a file within [`MAX_FILE_BYTES`].
pub fn documents<T: DeserializeOwned>(
    text: &str,
    floats: NonFiniteFloatPolicy,
) -> Result<Vec<Spanned<T>>, serde_saphyr::Error> {
    let budget = serde_saphyr::budget! {
        max_depth: MAX_DEPTH,
        max_events: MAX_FILE_BYTES,
        max_nodes: MAX_FILE_BYTES,
        max_total_scalar_bytes: MAX_FILE_BYTES,
        enforce_alias_anchor_ratio: false,
    };
    let options = serde_saphyr::options! {
        budget: budget,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        merge_keys: MergeKeyPolicy::AsOrdinary,
        emit_comments: false,
        legacy_octal_numbers: true,
        with_snippet: false,
        non_finite_float_policy: floats,
    };
    serde_saphyr::from_multiple_with_options(text, options)
}

/// A value as kubectl sends it to the API server.
struct Node(Value);

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Value::Null))
    }
}

macro_rules! scalars {
    ($($visit:ident($type:ty)),*) => {$(
        fn $visit<E: Error>(self, value: $type) -> Result<Self, E> {
            Ok(Self(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for Node {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("YAML")
    }

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_str(&str), visit_string(String));

    fn visit_unit<E: Error>(self) -> Result<Self, E> {
        Ok(self)
    }

    /// Go writes `2.0` as `2`, which is then an integer to the API server.
    fn visit_f64<E: Error>(self, number: f64) -> Result<Self, E> {
        Ok(Self(if (number as i64) as f64 == number { (number as i64).into() } else { number.into() }))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .map(|item| item.map(|Self(item)| item))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// A merge key overwrites the entries before it, although YAML says otherwise. In a list of maps, the first wins.
    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        let mut map = Map::new();
        while let Some((Self(key), Self(value))) = entries.next_entry()? {
            match (key, value) {
                (key, Value::Object(merged)) if key == "<<" => map.extend(merged),
                (key, Value::Array(merged)) if key == "<<" && merged.iter().all(Value::is_object) => {
                    map.extend(merged.iter().rev().filter_map(Value::as_object).flat_map(Map::clone));
                }
                (Value::String(key), value) => drop(map.insert(key, value)),
                (key @ (Value::Bool(_) | Value::Number(_)), value) => drop(map.insert(key.to_string(), value)),
                _ => return Err(Error::custom("a key must be a text, a number or a boolean")),
            }
        }
        Ok(Self(map.into()))
    }
}
