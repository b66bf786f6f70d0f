//! Says why a fact that a template reads is missing.

use serde_json::Value;

use super::facts::{NODE_FACTS, SourceStatus, failing_sources, is_of_earlier_node};
use crate::{k8s::Paths, keys::Input, terminal::listed};

/// A cause names at most this many of the facts that do exist.
const MAX_NAMED_FACTS: usize = 6;

pub enum FactsOf {
    NoObject,
    EarlierNode,
    Node { facts: Value, failing: Vec<(String, SourceStatus)> },
}

impl FactsOf {
    pub fn node(input: &Input) -> Self {
        match input.related.iter().find(|it| it.id.resource == NODE_FACTS) {
            None => Self::NoObject,
            Some(object) if is_of_earlier_node(object, input.object) => Self::EarlierNode,
            Some(object) => {
                let (spec, status): (Value, Value) = object.spec_and_status();
                Self::Node { facts: spec["facts"].clone(), failing: failing_sources(status) }
            }
        }
    }

    /// Returns the cause of the first fact among `reads` that is missing.
    pub fn why_missing(&self, reads: &Paths) -> Option<String> {
        let (facts, failing) = match self {
            Self::NoObject => return Some("the Node has no NodeFacts".into()),
            Self::EarlierNode => return Some("the NodeFacts belong to an earlier Node of this name".into()),
            Self::Node { facts, failing } => (facts, failing),
        };
        let path = leaves(reads).into_iter().find(|path| find(facts, path).is_none())?;
        let provides = |source: &str| (1..=path.len()).any(|length| path[..length].join(".") == source);
        if let Some((source, status)) = failing.iter().find(|(source, _)| provides(source)) {
            return Some(format!("the source {source} is failing: {}", status.message));
        }
        let mut parents = (0..path.len()).rev().map(|length| &path[..length]);
        let nearest =
            parents.find_map(|parent| Some((parent, find(facts, parent)?.as_object().filter(|it| !it.is_empty())?)));
        let Some((parent, siblings)) = nearest else { return Some("the NodeFacts are empty".into()) };
        let names = siblings.keys().take(MAX_NAMED_FACTS).map(|name| [parent, &[name.as_str()]].concat().join("."));
        Some(format!("the NodeFacts have only {}", listed(names, siblings.len())))
    }

    /// Returns the name of the first fact among `reads` that is an empty text.
    pub fn first_empty(&self, reads: &Paths) -> Option<String> {
        let Self::Node { facts, .. } = self else { return None };
        leaves(reads).into_iter().find(|path| find(facts, path).is_some_and(|it| it == "")).map(|path| path.join("."))
    }
}

fn leaves(paths: &Paths) -> Vec<Vec<&str>> {
    let Paths::Within(children) = paths else { return vec![Vec::new()] };
    let below = children.iter().flat_map(|(name, below)| leaves(below).into_iter().map(move |rest| (name, rest)));
    below.map(|(name, rest)| [vec![name.as_str()], rest].concat()).collect()
}

fn find<'a>(facts: &'a Value, path: &[&str]) -> Option<&'a Value> {
    path.iter().try_fold(facts, |value, name| value.get(name))
}
