//! Labels and annotations from templates, on the objects in a scope.

use super::{
    Bid, Draft, Head, IGNORE, Invalid, RECORD, Scope, Subject, Template, Verdict, View, Wish, api::Mode, syntax,
};
use crate::cluster::{Field, Key, LAST_APPLIED, Strings};

const RESERVED_ANNOTATIONS: [&str; 3] = [RECORD, IGNORE, LAST_APPLIED];

#[derive(Debug)]
pub struct Defaults {
    pub scope: Scope,
    pub mode: Mode,
    pub templates: Vec<(Key, Template)>,
}

impl Defaults {
    pub fn compile_templates(
        labels: &Strings,
        annotations: &Strings,
        variables: &[&str],
    ) -> Result<Vec<(Key, Template)>, Invalid> {
        let mut templates = Vec::new();
        for (field, sources) in [(Field::Label, labels), (Field::Annotation, annotations)] {
            for (name, source) in sources {
                let key = Key::new(field, name);
                let template = Self::check_key(&key).and_then(|()| Template::compile(source, variables));
                let invalid = |cause| Invalid::new(format!("spec.{}[{name:?}]", field.plural()), cause);
                templates.push((key, template.map_err(invalid)?));
            }
        }
        Ok(templates)
    }

    pub fn check_key(Key { field, name }: &Key) -> Result<(), String> {
        match field {
            Field::Annotation if RESERVED_ANNOTATIONS.contains(&&**name) => {
                Err("no policy may set this annotation".into())
            }
            // Unlike a label's, an annotation's prefix may have capitals.
            Field::Annotation => syntax::check_key(&name.to_ascii_lowercase()),
            Field::Label | Field::Taint => syntax::check_key(name),
        }
    }

    pub fn judge(&self, policy: &Head, subject: &Subject, draft: &Draft) -> Verdict {
        self.scope.judge(subject, |name| draft.label_for(&policy.id, name))
    }

    /// `None` where the policy does not match.
    pub fn bid<'a>(&'a self, policy: &'a Head, subject: &Subject, draft: &Draft, view: &View) -> Option<Bid<'a>> {
        let (verdict, templates) = (self.judge(policy, subject, draft), self.templates.iter());
        let wishes = match verdict {
            Verdict::Differs(_) => return None,
            Verdict::Unknown => templates.map(|(key, _)| (key, Wish::Unknown)).collect(),
            Verdict::Matches => {
                templates.filter_map(|(key, template)| Some((key, template.wish(key.field, view)?))).collect()
            }
        };
        Some(Bid { policy, mode: self.mode, matched: verdict == Verdict::Matches, wishes })
    }
}
