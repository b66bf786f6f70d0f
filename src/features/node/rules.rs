//! Checks and compiles a NodePolicy.

use std::collections::BTreeSet;

use super::{
    api::{NodePolicy, NodePolicySpec, Taint},
    facts::NODE_FACTS,
    stagger::StaggerRule,
};
use crate::{
    k8s::{Key, Needs, Paths, ResourceName, Verb, validation},
    keys::{KeyTemplates, watch_keys},
    policy::{
        PolicyMeta, Rules, Scope, Template, Watches,
        api::{Controls, DeletionPolicy, Invalid, Mode},
    },
};

pub const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

#[derive(Debug)]
pub struct NodeRules {
    pub keys: KeyTemplates,
    pub taints: Vec<TaintRule>,
    pub stagger: Option<StaggerRule>,
}

#[derive(Debug)]
pub struct TaintRule {
    /// This has each effect that the taint can have, with its key. An effect that is a template can be any of the
    /// three.
    pub keys: Vec<(&'static str, Key)>,
    pub value: Template,
    pub effect: Template,
}

impl NodeRules {
    /// A NodePolicy's templates can read these variables.
    pub const VARIABLES: &[&str] = &["object", "facts"];
}

impl Rules for NodeRules {
    type Api = NodePolicy;
    type Spec = NodePolicySpec;

    fn common(spec: &Self::Spec) -> (&Controls, DeletionPolicy) {
        (&spec.controls, spec.deletion_policy)
    }

    fn compile(spec: &Self::Spec, meta: &mut PolicyMeta, own_namespace: &str) -> Result<Self, Invalid> {
        let keys = KeyTemplates::compile(meta, spec.mode, [&spec.labels, &spec.annotations], Self::VARIABLES)?;
        let taints = spec.taints.iter().enumerate().map(TaintRule::compile).collect::<Result<Vec<_>, _>>()?;
        let stagger = spec.stagger.as_ref().map(StaggerRule::compile).transpose()?;
        meta.scope = Scope::compile(&spec.r#match, own_namespace, spec.mode == Mode::Default, &mut meta.needs)?;

        meta.resources.insert(ResourceName::NODES.into());
        meta.keys.extend(taints.iter().flat_map(|taint| &taint.keys).map(|(_, key)| key.clone()));
        if stagger.as_ref().is_some_and(|stagger| !meta.keys.insert(stagger.key.clone())) {
            return Err(Invalid::new("spec.stagger.annotation", "spec.annotations sets it too"));
        }
        meta.needs.add(ResourceName::NODES, &Paths::default(), &[Verb::Patch]);
        let of_taints = taints.iter().flat_map(|taint| [&taint.value, &taint.effect]);
        for template in keys.templates.iter().map(|(_, template)| template).chain(of_taints) {
            if let Some(paths) = template.needs("object") {
                meta.needs.add(ResourceName::NODES, paths, &[]);
            }
            if template.needs("facts").is_some() {
                meta.needs.add(NODE_FACTS, &Paths::of(&["spec"]), &[]);
            }
        }
        Ok(Self { keys, taints, stagger })
    }

    fn watch(watches: &mut Watches, resources: &BTreeSet<ResourceName>, names_labels: bool, needs: Needs) {
        watch_keys(watches, resources, names_labels, &needs);
        if needs.0.contains_key(&NODE_FACTS.into()) {
            watches.keyed.entry(ResourceName::NODES.into()).or_default().insert(NODE_FACTS.into());
        }
    }
}

impl TaintRule {
    fn compile((index, spec): (usize, &Taint)) -> Result<Self, Invalid> {
        let invalid = |field: &'static str| move |cause| Invalid::new(format!("spec.taints[{index}].{field}"), cause);
        validation::check_key(&spec.key).map_err(invalid("key"))?;
        let is_fixed = EFFECTS.contains(&&*spec.effect);
        let effects = EFFECTS.into_iter().filter(|effect| !is_fixed || *effect == spec.effect);
        Ok(Self {
            keys: effects.map(|effect| (effect, Key::taint(&spec.key, effect))).collect(),
            value: Template::compile(&spec.value, NodeRules::VARIABLES).map_err(invalid("value"))?,
            effect: Template::compile(&spec.effect, NodeRules::VARIABLES).map_err(invalid("effect"))?,
        })
    }
}
