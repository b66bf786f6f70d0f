//! Compiles a policy's `labels` and `annotations`, and renders them for the objects that the policy matches.

use super::{
    desired::{DesiredKeys, DesiredValue},
    source::Round,
};
use crate::{
    k8s::{Field, Key, LAST_APPLIED, Strings, validation},
    policy::{
        IGNORE, MatchResult, PolicyMeta, Template, Variables,
        api::{Invalid, Mode, RECORD, REPLACED},
    },
};

const RESERVED_ANNOTATIONS: [&str; 4] = [RECORD, REPLACED, IGNORE, LAST_APPLIED];
/// The limit on all of a policy's values for one object. It is four times what the object's annotations may take.
const MOST_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub struct KeyTemplates {
    pub mode: Mode,
    pub templates: Vec<(Key, Template)>,
}

impl KeyTemplates {
    /// Compiles the templates, which see these variables, and adds their keys to `meta`.
    pub fn compile(
        meta: &mut PolicyMeta,
        mode: Mode,
        [labels, annotations]: [&Strings; 2],
        variables: &[&str],
    ) -> Result<Self, Invalid> {
        let mut templates = Vec::new();
        for (field, sources) in [(Field::Label, labels), (Field::Annotation, annotations)] {
            for (name, source) in sources {
                let key = Key::new(field, name);
                let template = Self::check_key(&key).and_then(|()| Template::compile(source, variables));
                let invalid = |cause| Invalid::new(format!("spec.{}[{name:?}]", field.plural()), cause);
                templates.push((key, template.map_err(invalid)?));
            }
        }
        meta.sets_keys = true;
        meta.keys.extend(templates.iter().map(|(key, _)| key.clone()));
        Ok(Self { mode, templates })
    }

    /// Checks that the name is valid, and that policies may set it.
    pub fn check_key(Key { field, name }: &Key) -> Result<(), String> {
        match field {
            Field::Annotation if RESERVED_ANNOTATIONS.contains(&&**name) => {
                Err("no policy may set this annotation".into())
            }
            // Unlike a label's, an annotation's prefix may have capitals.
            Field::Annotation => validation::check_key(&name.to_ascii_lowercase()),
            Field::Label | Field::Taint => validation::check_key(name),
        }
    }

    /// Returns the keys that the policy wants on the object, or `None` if the policy does not match it.
    pub fn desired<'a>(&'a self, policy: &'a PolicyMeta, round: &Round) -> Option<DesiredKeys<'a>> {
        let result = round.draft.evaluate(policy, round.input);
        let values = match result {
            MatchResult::Differs(_) => return None,
            MatchResult::Unknown => self.templates.iter().map(|(key, _)| (key, DesiredValue::Unknown)).collect(),
            MatchResult::Fails => self
                .templates
                .iter()
                .map(|(key, _)| (key, DesiredValue::Unresolved(MatchResult::FAILURE.into())))
                .collect(),
            MatchResult::Matches => self.render(round.variables),
        };
        Some(DesiredKeys::new(policy, self.mode, result == MatchResult::Matches, values))
    }

    fn render(&self, variables: &Variables) -> Vec<(&Key, DesiredValue<'_>)> {
        let mut bytes = 0;
        let rendered = self.templates.iter().filter_map(|(key, template)| {
            if bytes > MOST_BYTES {
                return Some((key, DesiredValue::Unresolved("the policy's other values take more than 1 MiB".into())));
            }
            let value = DesiredValue::render(template, key.field, variables)?;
            if let DesiredValue::Value(text) = &value {
                bytes += text.len();
            }
            Some((key, value))
        });
        rendered.collect()
    }
}
