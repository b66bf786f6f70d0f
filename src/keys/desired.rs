//! What a feature asks of an object's keys. `merge` decides which policy gets each key.

use std::borrow::Cow;

use crate::{
    k8s::{Field, Key, validation},
    policy::{NoValue, PolicyMeta, Template, Variables, api::Mode},
};

/// What one policy wants of one object.
pub struct DesiredKeys<'a> {
    pub policy: &'a PolicyMeta,
    pub mode: Mode,
    /// Whether the object counts as matched in the policy's status. It does not while the match is unknown.
    pub matched: bool,
    pub values: Vec<(&'a Key, DesiredValue<'a>)>,
    /// These keys are copied from other objects, so the policy does not have their names.
    pub copies: Vec<(Key, DesiredValue<'a>)>,
    /// These keys are removed although Trimtab does not own them, unless another policy wants them.
    pub unwanted: Vec<&'a Key>,
    /// The policy has no value for these keys, each for a reason that is worth reporting if the object lacks the key.
    pub empty: Vec<(&'a Key, String)>,
}

impl<'a> DesiredKeys<'a> {
    pub fn new(policy: &'a PolicyMeta, mode: Mode, matched: bool, values: Vec<(&'a Key, DesiredValue<'a>)>) -> Self {
        Self { policy, mode, matched, values, copies: Vec::new(), unwanted: Vec::new(), empty: Vec::new() }
    }

    pub fn all(&self) -> impl Iterator<Item = (&Key, &DesiredValue<'a>)> {
        self.values.iter().map(|(key, value)| (*key, value)).chain(self.copies.iter().map(|(key, value)| (key, value)))
    }
}

/// Policies are compared by identity, and a policy's mode does not change during a merge.
impl PartialEq for DesiredKeys<'_> {
    fn eq(&self, other: &Self) -> bool {
        (&self.policy.id, self.matched, &self.values, &self.copies, &self.unwanted)
            == (&other.policy.id, other.matched, &other.values, &other.copies, &other.unwanted)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DesiredValue<'a> {
    Value(Cow<'a, str>),
    /// A staggered delay, with the slot to record for it.
    Slot(u32, String),
    /// There is no value, for this reason. The key stays as it is.
    Unresolved(String),
    /// There is no value until more is known. The key stays as it is.
    Unknown,
}

impl<'a> DesiredValue<'a> {
    /// Renders a template, and makes the result a valid label value unless it is for an annotation. Returns `None` if
    /// the result is empty, which means that the key is not wanted.
    pub fn render(template: &'a Template, field: Field, variables: &Variables) -> Option<Self> {
        Some(match template.render(variables).transpose()? {
            Err(NoValue::Unknown) => Self::Unknown,
            Err(NoValue::Unresolved(cause)) => Self::Unresolved(cause),
            Ok(text) if field == Field::Annotation => Self::Value(text),
            Ok(text) => validation::to_label_value(text).map_or_else(
                || Self::Unresolved("the value has no letter or digit that a label may hold".into()),
                Self::Value,
            ),
        })
    }
}
