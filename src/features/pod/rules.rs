//! Validates and compiles a PodPolicy, and says what must be cached for it.

use std::{collections::BTreeSet, sync::Arc};

use kube::Resource;
use serde_json::{Value, json};

use super::{
    api::{ImageRule, PodPolicy, PodPolicySpec},
    defaults::FieldDefault,
    images::check_prefix,
};
use crate::{
    k8s::{Digest, Globs, Needs, Paths, ResourceName, items, text},
    policy::{
        Policies, PolicyMeta, Rules, Scope, SystemNamespaces, Target, Template, Watches,
        api::{Controls, DeletionPolicy, Invalid, Match},
    },
};

pub const EVENTS: &str = "events";
pub const LIMIT_RANGES: &str = "limitranges";
pub const PRIORITY_CLASSES: &str = "priorityclasses.scheduling.k8s.io";
pub const RUNTIME_CLASSES: &str = "runtimeclasses.node.k8s.io";
pub const SERVICE_ACCOUNTS: &str = "serviceaccounts";
/// On a Namespace, this annotation lists the only tolerations that its Pods may have.
pub const TOLERATION_WHITELIST: &str = "scheduler.alpha.kubernetes.io/tolerationsWhitelist";
/// On a ServiceAccount, this annotation limits its Pods to the Secrets that it lists.
pub const ENFORCES_SECRETS: &str = "kubernetes.io/enforce-mountable-secrets";

const VARIABLES: [&str; 6] = ["object", "namespace", "workload", "cronJob", "cluster", "user"];

#[derive(Debug)]
pub struct PodRules {
    pub pod: Vec<FieldDefault>,
    pub containers: Vec<ContainerRule>,
    /// Each of these has a prefix, and what replaces it.
    pub images: Vec<(String, Template)>,
    /// This changes with the defaults, and not with the other fields of the policy.
    pub digest: String,
    /// What the policy reads of a Pod that is being created. No cache keeps it.
    pub reads: Arc<Paths>,
}

#[derive(Debug)]
pub struct ContainerRule {
    pub names: Globs,
    pub images: Globs,
    pub beside_env_from: bool,
    pub defaults: Vec<FieldDefault>,
}

impl Rules for PodRules {
    type Api = PodPolicy;
    type Spec = PodPolicySpec;

    fn common(
        &PodPolicySpec { priority, dry_run, suspend, max_changes, .. }: &Self::Spec,
    ) -> (Controls, DeletionPolicy) {
        (Controls { priority, dry_run, suspend, max_changes, ..Controls::default() }, DeletionPolicy::Keep)
    }

    fn compile(spec: &Self::Spec, meta: &mut PolicyMeta, namespaces: &SystemNamespaces) -> Result<Self, Invalid> {
        if spec.r#match.include_system_namespaces {
            let cause = "the webhook is not called for the system namespaces, and a Pod's spec cannot be repaired";
            return Err(Invalid::new("spec.match.includeSystemNamespaces", cause));
        }
        let matching = Match { inherit_ignore: spec.r#match.inherit_ignore.or(Some(true)), ..spec.r#match.clone() };
        meta.scope = Scope::compile(&matching, spec.exclude.as_ref(), &VARIABLES, namespaces, true)?;
        meta.defaults_pods = true;
        let mut rules = Self {
            pod: FieldDefault::compile_all(&spec.pod, "spec.pod", &VARIABLES)?,
            containers: spec.containers.iter().enumerate().map(compile_container).collect::<Result<_, _>>()?,
            images: spec.images.iter().enumerate().map(compile_image).collect::<Result<_, _>>()?,
            digest: Digest::of(&json!([spec.pod, spec.containers, spec.images]).to_string()).to_string(),
            reads: Paths::of(&["metadata.generateName", "spec"]).into(),
        };
        let (needs, pods) = (&mut meta.needs, ResourceName::from(ResourceName::PODS));
        meta.scope.add_needs(needs, &pods);
        let templates = rules.defaults().flat_map(|default| &default.templates).map(|(_, template)| template);
        templates.chain(rules.images.iter().map(|(_, to)| to)).for_each(|template| template.add_needs(needs, &pods));
        needs.0.remove(&pods).iter().for_each(|need| Arc::make_mut(&mut rules.reads).extend(&need.paths));
        rules.add_needs(needs);
        Ok(rules)
    }

    fn watch(watches: &mut Watches, _: &BTreeSet<ResourceName>, _: bool, needs: Needs) {
        watches.awaited_by_kind.entry(PodPolicy::kind(&()).into()).or_default().extend(needs.0.into_keys());
    }
}

impl PodRules {
    fn defaults(&self) -> impl Iterator<Item = &FieldDefault> {
        self.pod.iter().chain(self.containers.iter().flat_map(|rule| &rule.defaults))
    }

    fn add_needs(&self, needs: &mut Needs) {
        needs.add(ResourceName::PODS, &Paths::default(), &[]);
        needs.add(ResourceName::NAMESPACES, &Paths::of_annotations([TOLERATION_WHITELIST]), &[]);
        for (_, controller) in Target::POD_CONTROLLERS {
            needs.add(controller, &Paths::of(&["spec.selector", "spec.replicas"]), &[]);
        }
        needs.add_where(
            EVENTS,
            &Paths::of(&["involvedObject", "lastTimestamp", "message", "reason"]),
            "reason=FailedCreate",
        );
        for default in self.defaults() {
            match &*default.field {
                "resources" => needs.add(LIMIT_RANGES, &Paths::of(&["spec"]), &[]),
                "priorityClassName" => {
                    needs.add(PRIORITY_CLASSES, &Paths::of(&["value", "preemptionPolicy", "globalDefault"]), &[])
                }
                "runtimeClassName" => needs.add(RUNTIME_CLASSES, &Paths::of(&["overhead", "scheduling"]), &[]),
                _ if default.names_a_secret() => {
                    needs.add(SERVICE_ACCOUNTS, &Paths::of(&["secrets", "imagePullSecrets"]), &[]);
                    needs.add(SERVICE_ACCOUNTS, &Paths::of_annotations([ENFORCES_SECRETS]), &[]);
                }
                _ => {}
            }
        }
    }
}

fn compile_container((index, rule): (usize, &Value)) -> Result<ContainerRule, Invalid> {
    let globs = |field: &str| Globs::new(&Vec::from_iter(items(&rule[field]).map(text)));
    let variables = [&VARIABLES[..], &["container"]].concat();
    Ok(ContainerRule {
        names: globs("names"),
        images: globs("images"),
        beside_env_from: rule["besideEnvFrom"] == true,
        defaults: FieldDefault::compile_all(rule, &format!("spec.containers[{index}]"), &variables)?,
    })
}

fn compile_image((index, ImageRule { from, to }): (usize, &ImageRule)) -> Result<(String, Template), Invalid> {
    let invalid = |field: &str, cause| Invalid::new(format!("spec.images[{index}].{field}"), cause);
    if from != "*" {
        check_prefix(from).map_err(|cause| invalid("from", cause))?;
    }
    let template = Template::compile(to, &VARIABLES).map_err(|cause| invalid("to", cause))?;
    if let Template::Literal(prefix) = &template {
        check_prefix(prefix).map_err(|cause| invalid("to", cause))?;
    }
    Ok((from.clone(), template))
}

/// Whether there is a valid PodPolicy, in force or not.
pub fn has_policies(policies: &Policies) -> bool {
    policies.of::<PodRules>().next().is_some()
}
