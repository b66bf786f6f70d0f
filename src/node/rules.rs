//! A NodePolicy, checked and compiled.

use super::{
    api::{self, NodePolicy, NodePolicySpec},
    stagger::Stagger,
};
use crate::{
    cluster::{Key, Paths, ResourceName, Verb},
    policy::{
        self, Defaults, Head, Invalid, Scope, Template,
        api::{Controls, DeletionPolicy, Mode},
        syntax,
    },
};

pub const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

#[derive(Debug)]
pub struct Rules {
    pub defaults: Defaults,
    pub(super) taints: Vec<Taint>,
    pub(super) stagger: Option<Stagger>,
}

#[derive(Debug)]
pub(super) struct Taint {
    /// The effects that it may come to have, each with its key.
    pub keys: Vec<(&'static str, Key)>,
    pub value: Template,
    pub effect: Template,
}

impl Rules {
    /// What its templates see.
    pub const VARIABLES: &[&str] = &["object", "facts"];
}

impl policy::Rules for Rules {
    type Api = NodePolicy;
    type Spec = NodePolicySpec;

    fn common(spec: &Self::Spec) -> (&Controls, DeletionPolicy) {
        (&spec.controls, spec.deletion_policy)
    }

    fn compile(spec: &Self::Spec, head: &mut Head, own_namespace: &str) -> Result<Self, Invalid> {
        let templates = Defaults::compile_templates(&spec.labels, &spec.annotations, Self::VARIABLES)?;
        let taints = spec.taints.iter().enumerate().map(Taint::compile).collect::<Result<Vec<_>, _>>()?;
        let stagger = spec.stagger.as_ref().map(Stagger::compile).transpose()?;
        let scope = Scope::compile(&spec.r#match, own_namespace, spec.mode == Mode::Default, &mut head.needs)?;

        head.resources.insert(ResourceName::NODES.into());
        head.keys.extend(templates.iter().map(|(key, _)| key.clone()));
        head.keys.extend(taints.iter().flat_map(|taint| &taint.keys).map(|(_, key)| key.clone()));
        if stagger.as_ref().is_some_and(|stagger| !head.keys.insert(stagger.key.clone())) {
            return Err(Invalid::new("spec.stagger.annotation", "spec.annotations sets it too"));
        }
        head.needs.add(ResourceName::NODES, &Paths::default(), &[Verb::Patch]);
        let of_taints = taints.iter().flat_map(|taint| [&taint.value, &taint.effect]);
        for template in templates.iter().map(|(_, template)| template).chain(of_taints) {
            if let Some(paths) = template.needs("object") {
                head.needs.add(ResourceName::NODES, paths, &[]);
            }
            if template.needs("facts").is_some() {
                head.needs.add(ResourceName::NODE_FACTS, &Paths::of(&["spec"]), &[]);
            }
        }
        Ok(Self { defaults: Defaults { scope, mode: spec.mode, templates }, taints, stagger })
    }
}

impl Taint {
    fn compile((index, spec): (usize, &api::Taint)) -> Result<Self, Invalid> {
        let invalid = |field: &'static str| move |cause| Invalid::new(format!("spec.taints[{index}].{field}"), cause);
        syntax::check_key(&spec.key).map_err(invalid("key"))?;
        let is_fixed = EFFECTS.contains(&&*spec.effect);
        let effects = EFFECTS.into_iter().filter(|effect| !is_fixed || *effect == spec.effect);
        Ok(Self {
            keys: effects.map(|effect| (effect, Key::taint(&spec.key, effect))).collect(),
            value: Template::compile(&spec.value, Rules::VARIABLES).map_err(invalid("value"))?,
            effect: Template::compile(&spec.effect, Rules::VARIABLES).map_err(invalid("effect"))?,
        })
    }
}
