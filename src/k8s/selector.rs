//! Label selectors: as users write them, and in a normal form for matching and comparing.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    object::{StringMap, Strings},
    validation,
};

// The doc comments of the next two types are what `kubectl explain` shows.

/// Labels and expressions that must all hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LabelSelector {
    /// Labels that must have these values.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub match_labels: Option<BTreeMap<String, String>>,
    /// Requirements that must hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub match_expressions: Option<Vec<Expression>>,
}

/// A requirement on one label.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    "message": "In and NotIn need values; Exists and DoesNotExist take none",
}]))]
pub struct Expression {
    /// The label's key.
    pub key: String,
    /// In, NotIn, Exists or DoesNotExist.
    pub operator: Operator,
    /// The values, for In and NotIn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub values: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

/// A test of one label. `matchLabels` and `matchExpressions` both become requirements.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    pub values: Vec<String>,
}

impl Requirement {
    pub fn new(key: &str, operator: Operator, values: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let mut values = Vec::from_iter(values.into_iter().map(Into::into));
        values.sort();
        values.dedup();
        Self { key: key.into(), operator, values }
    }

    pub fn exists(key: &str) -> Self {
        Self { key: key.into(), operator: Operator::Exists, values: Vec::new() }
    }

    /// Returns whether the requirement holds for this value of its label. `None` means that the label is absent.
    pub fn allows(&self, value: Option<&str>) -> bool {
        let is_listed = || self.values.iter().any(|listed| Some(listed.as_str()) == value);
        match self.operator {
            Operator::In => is_listed(),
            Operator::NotIn => !is_listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }

    fn check(&self) -> Result<(), String> {
        validation::check_key(&self.key)?;
        if let Some(value) = self.values.iter().find(|value| !validation::is_label_value(value)) {
            return Err(format!("{value:?} is not a valid label value"));
        }
        if matches!(self.operator, Operator::In | Operator::NotIn) == self.values.is_empty() {
            return Err("In and NotIn need values; Exists and DoesNotExist take none".into());
        }
        Ok(())
    }
}

/// Requirements that must all hold. They are sorted, so that their order does not affect comparisons. An empty selector
/// matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(from = "LabelSelector")]
pub struct Selector(Box<[Requirement]>);

impl Selector {
    pub fn requirements(&self) -> &[Requirement] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Checks the selector by the rules that the API server applies to one.
    pub fn check(&self) -> Result<(), String> {
        self.0.iter().try_for_each(Requirement::check)
    }

    pub fn mentions(&self, key: &str) -> bool {
        self.0.iter().any(|requirement| requirement.key == key)
    }

    /// Returns whether the selector has an `In` requirement on this label.
    pub fn lists(&self, key: &str) -> bool {
        self.0.iter().any(|requirement| requirement.key == key && requirement.operator == Operator::In)
    }

    pub fn matches(&self, labels: &StringMap) -> bool {
        self.matches_with(|key| labels.get(key))
    }

    pub fn matches_with<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|requirement| requirement.allows(label(&requirement.key)))
    }

    /// Returns a copy of this selector with more requirements.
    pub fn and(&self, more: impl IntoIterator<Item = Requirement>) -> Self {
        self.0.iter().cloned().chain(more).collect()
    }
}

/// Formats the selector in the syntax of `kubectl --selector`.
impl std::fmt::Display for Selector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let terms = self.0.iter().map(|Requirement { key, operator, values }| match (operator, &values[..]) {
            (Operator::In, [value]) => format!("{key}={value}"),
            (Operator::In, _) => format!("{key} in ({})", values.join(",")),
            (Operator::NotIn, _) => format!("{key} notin ({})", values.join(",")),
            (Operator::Exists, _) => key.clone(),
            (Operator::DoesNotExist, _) => format!("!{key}"),
        });
        f.write_str(&Vec::from_iter(terms).join(","))
    }
}

impl FromIterator<Requirement> for Selector {
    fn from_iter<I: IntoIterator<Item = Requirement>>(requirements: I) -> Self {
        Self(BTreeSet::from_iter(requirements).into_iter().collect())
    }
}

impl From<LabelSelector> for Selector {
    fn from(selector: LabelSelector) -> Self {
        let labels = selector.match_labels.into_iter().flatten();
        let expressions = selector.match_expressions.into_iter().flatten();
        (labels.map(|(key, value)| Requirement::new(&key, Operator::In, [value])))
            .chain(expressions.map(|e| Requirement::new(&e.key, e.operator, e.values.unwrap_or_default())))
            .collect()
    }
}

impl From<&Selector> for meta::LabelSelector {
    fn from(selector: &Selector) -> Self {
        let (mut labels, mut expressions) = (Strings::new(), Vec::new());
        for Requirement { key, operator, values } in &selector.0 {
            match (operator, &values[..]) {
                (Operator::In, [value]) if !labels.contains_key(key) => {
                    labels.insert(key.clone(), value.clone());
                }
                _ => expressions.push(meta::LabelSelectorRequirement {
                    key: key.clone(),
                    operator: format!("{operator:?}"),
                    values: (!values.is_empty()).then(|| values.clone()),
                }),
            }
        }
        Self {
            match_labels: (!labels.is_empty()).then_some(labels),
            match_expressions: (!expressions.is_empty()).then_some(expressions),
        }
    }
}
