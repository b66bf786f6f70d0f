//! Checks and compiles a NodePolicy.

use std::collections::BTreeSet;

use jiff::SignedDuration;

use super::{
    api::{NodePolicy, NodePolicySpec},
    facts::NODE_FACTS,
    last_node::OwnDeployment,
    pods::Pod,
    scheduling::{NO_EXECUTE, NO_SCHEDULE},
    stagger::StaggerRule,
    taint::{TaintRule, has_word},
};
use crate::{
    k8s::{Field, Key, Needs, ObjectId, Paths, ResourceName, Verb, parse_duration},
    keys::{KeyTemplates, watch_keys},
    policy::{
        PolicyMeta, Rules, Scope, SystemNamespaces, Watches,
        api::{Controls, DeletionPolicy, Invalid, Mode},
    },
};

/// This is Kubernetes' default for the time that an evicted Pod has to stop.
const DEFAULT_PAUSE: SignedDuration = SignedDuration::from_secs(30);
const SHORTEST_PAUSE: SignedDuration = SignedDuration::from_secs(1);
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_hours(24);

#[derive(Debug)]
pub struct NodeRules {
    pub keys: KeyTemplates,
    /// The templates of these labels and annotations have no `if`, so an empty result is not what their author meant.
    pub unconditional: BTreeSet<Key>,
    pub taints: Vec<TaintRule>,
    pub eviction_pause: SignedDuration,
    pub stagger: Option<StaggerRule>,
    pub own_deployment: ObjectId,
}

impl NodeRules {
    /// A NodePolicy's templates can read these variables.
    pub const VARIABLES: &[&str] = &["object", "facts", "cluster"];

    /// Whether some taint can keep a Pod off a Node.
    pub fn can_keep_out(&self) -> bool {
        self.taints.iter().flat_map(|taint| &taint.keys).any(|(effect, _)| [NO_SCHEDULE, NO_EXECUTE].contains(effect))
    }
}

impl Rules for NodeRules {
    type Api = NodePolicy;
    type Spec = NodePolicySpec;

    fn common(spec: &Self::Spec) -> (Controls, DeletionPolicy) {
        (spec.controls, spec.deletion_policy)
    }

    fn compile(spec: &Self::Spec, meta: &mut PolicyMeta, namespaces: &SystemNamespaces) -> Result<Self, Invalid> {
        let keys = KeyTemplates::compile(meta, spec.mode, [&spec.labels, &spec.annotations], Self::VARIABLES)?;
        let taints = spec
            .taints
            .iter()
            .enumerate()
            .map(|(index, it)| TaintRule::compile(index, it, Self::VARIABLES))
            .collect::<Result<Vec<_>, _>>()?;
        let stagger = spec.stagger.as_ref().map(StaggerRule::compile).transpose()?;
        meta.scope = Scope::compile(
            &spec.r#match,
            spec.exclude.as_ref(),
            &["object", "cluster"],
            namespaces,
            spec.mode == Mode::Default,
        )?;
        meta.scope.add_needs(&mut meta.needs, &ResourceName::NODES.into());

        meta.resources.insert(ResourceName::NODES.into());
        meta.keys.extend(taints.iter().flat_map(|taint| &taint.keys).map(|(_, key)| key.clone()));
        meta.keys.extend(taints.iter().filter_map(|taint| taint.bootstrap_annotation.clone()));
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
                meta.needs.add(NODE_FACTS, &Paths::of(&["spec", "status"]), &[]);
            }
        }
        let eviction_pause = spec.eviction_pause.as_deref().map_or(Ok(DEFAULT_PAUSE), compile_pause)?;
        let texts = [(Field::Label, &spec.labels), (Field::Annotation, &spec.annotations)];
        let unconditional = texts.into_iter().flat_map(|(field, texts)| {
            texts.iter().filter(|(_, text)| !has_word(text, "if")).map(move |(name, _)| Key::new(field, name))
        });
        let rules = Self {
            keys,
            unconditional: unconditional.collect(),
            taints,
            eviction_pause,
            stagger,
            own_deployment: ObjectId::new(ResourceName::DEPLOYMENTS, &namespaces.own, &namespaces.own_deployment),
        };
        if !meta.allow_disruption && rules.can_keep_out() {
            meta.needs.add(ResourceName::DEPLOYMENTS, &Paths::of(OwnDeployment::PATHS), &[]);
            // Pods are many, so they are cached only if an effect names `NoExecute` or prints a value.
            if spec.taints.iter().any(|taint| taint.effect.contains(NO_EXECUTE) || taint.effect.contains("{{")) {
                meta.needs.add(ResourceName::PODS, &Paths::of(Pod::PATHS), &[]);
            }
        }
        Ok(rules)
    }

    fn watch(watches: &mut Watches, resources: &BTreeSet<ResourceName>, names_labels: bool, needs: Needs) {
        watch_keys(watches, resources, names_labels, &needs);
        let read = [NODE_FACTS, ResourceName::DEPLOYMENTS, ResourceName::PODS].map(ResourceName::from);
        for resource in read.into_iter().filter(|resource| needs.0.contains_key(resource)) {
            watches.read_for_keys.entry(ResourceName::NODES.into()).or_default().insert(resource);
        }
    }
}

fn compile_pause(text: &str) -> Result<SignedDuration, Invalid> {
    let pause = parse_duration(text).and_then(|pause| SignedDuration::try_from(pause).ok());
    (pause.filter(|pause| (SHORTEST_PAUSE..=LONGEST_PAUSE).contains(pause)))
        .ok_or_else(|| Invalid::new("spec.evictionPause", "write a duration from 1s to 24h, such as 30s or 5m"))
}
