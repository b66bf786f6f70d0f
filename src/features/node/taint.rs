//! One taint of a NodePolicy, and what it asks of a Node.

use super::{
    api::Taint,
    scheduling::{NO_EXECUTE, NO_SCHEDULE},
};
use crate::{
    k8s::{Field, Key, validation},
    keys::{DesiredValue, Draft},
    policy::{Template, Variables, api::Invalid},
};

pub const EFFECTS: [&str; 3] = [NO_SCHEDULE, "PreferNoSchedule", NO_EXECUTE];
const BOOTSTRAP_PREFIX: &str = "bootstrap-only.trimtab.dev/";

#[derive(Debug)]
pub struct TaintRule {
    /// This has each effect that the taint can have, with its key. An effect that is a template can be any of the
    /// three.
    pub keys: Vec<(&'static str, Key)>,
    /// These are the keys whose effects the author wrote down. An effect that is read from facts names all three.
    pub named: Vec<Key>,
    pub value: Template,
    pub effect: Template,
    /// A `bootstrapOnly` taint is never added to a Node that has this annotation.
    pub bootstrap_annotation: Option<Key>,
}

type Values<'a> = Vec<(&'a Key, DesiredValue<'a>)>;

impl TaintRule {
    pub fn compile(index: usize, spec: &Taint, variables: &[&str]) -> Result<Self, Invalid> {
        let invalid = |field: &'static str| move |cause| Invalid::new(format!("spec.taints[{index}].{field}"), cause);
        validation::check_key(&spec.key).map_err(invalid("key"))?;
        let is_fixed = EFFECTS.contains(&&*spec.effect);
        let effects = EFFECTS.into_iter().filter(|effect| !is_fixed || *effect == spec.effect);
        let is_written = |effect: &&str| has_word(&spec.effect, effect);
        let can_be_any = !EFFECTS.iter().any(is_written) && has_word(&spec.effect, "facts");
        let named = EFFECTS.into_iter().filter(|effect| can_be_any || is_written(effect));
        // The part of an annotation's name after the slash has the syntax of a label's value.
        let name = spec.bootstrap_only.then(|| validation::to_label_value(spec.key.replace('/', "_").into())).flatten();
        Ok(Self {
            keys: effects.map(|effect| (effect, Key::taint(&spec.key, effect))).collect(),
            named: named.map(|effect| Key::taint(&spec.key, effect)).collect(),
            value: Template::compile(&spec.value, variables).map_err(invalid("value"))?,
            effect: Template::compile(&spec.effect, variables).map_err(invalid("effect"))?,
            bootstrap_annotation: name.map(|name| Key::annotation(&format!("{BOOTSTRAP_PREFIX}{name}"))),
        })
    }

    /// A `bootstrapOnly` taint gets its annotation as soon as it is on the Node or is not wanted. So it makes no
    /// difference who removes the taint, or whether it was ever there.
    pub fn desired(&self, variables: &Variables, draft: &Draft) -> Values<'_> {
        let Some(annotation) = &self.bootstrap_annotation else { return self.render(variables) };
        let is_on_node = self.keys.iter().any(|(_, key)| draft.get(key).is_some());
        let mut values =
            if is_on_node || draft.get(annotation).is_none() { self.render(variables) } else { Vec::new() };
        if is_on_node || values.is_empty() {
            values.push((annotation, DesiredValue::Value("true".into())));
        }
        values
    }

    fn render(&self, variables: &Variables) -> Values<'_> {
        // The effect is rendered as an annotation, so that it is not rewritten into a valid label value.
        let effect = match DesiredValue::render(&self.effect, Field::Annotation, variables) {
            Some(DesiredValue::Value(effect)) if !effect.trim().is_empty() => effect,
            Some(DesiredValue::Value(_)) | None => return Vec::new(),
            Some(no_effect) => return self.unchanged(None, no_effect),
        };
        let Some((_, key)) = self.keys.iter().find(|(known, _)| *known == effect.trim()) else {
            let cause = format!("{effect:?} is none of NoSchedule, PreferNoSchedule and NoExecute");
            return self.unchanged(None, DesiredValue::Unresolved(cause));
        };
        match DesiredValue::render(&self.value, Field::Taint, variables).unwrap_or(DesiredValue::Value("".into())) {
            value @ DesiredValue::Value(_) => vec![(key, value)],
            no_value => self.unchanged(Some(key), no_value),
        }
    }

    /// Leaves the taint as it is under each of its possible effects. Only the first key carries the reason, so that
    /// the reason is reported once.
    fn unchanged<'a>(&'a self, wanted: Option<&'a Key>, why: DesiredValue<'a>) -> Values<'a> {
        let mut why = Some(why);
        let keys = wanted.into_iter().chain(self.keys.iter().map(|(_, key)| key));
        keys.map(|key| (key, why.take().unwrap_or(DesiredValue::Unknown))).collect()
    }
}

pub fn has_word(template: &str, word: &str) -> bool {
    template.split(|it: char| !it.is_alphanumeric() && it != '_').any(|found| found == word)
}
