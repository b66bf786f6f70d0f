//! Checks and compiles a MetadataPolicy, and says which keys it wants on an object.

use std::collections::BTreeSet;

use super::api::{MetadataPolicy, MetadataPolicySpec, Orphan};
use crate::{
    k8s::{Key, Needs, Paths, ResourceName, Verb},
    keys::{DesiredKeys, KeySource, KeyTemplates, Round, watch_keys},
    policy::{
        PolicyMeta, Rules, Scope, SystemNamespaces, Template, Watches,
        api::{Controls, DeletionPolicy, Invalid, Mode},
    },
};

#[derive(Debug)]
pub struct MetadataRules(KeyTemplates);

impl MetadataRules {
    /// A MetadataPolicy's templates can read these variables.
    pub const VARIABLES: &[&str] = &["object", "namespace", "workload"];
}

impl Rules for MetadataRules {
    type Api = MetadataPolicy;
    type Spec = MetadataPolicySpec;

    fn common(spec: &Self::Spec) -> (Controls, DeletionPolicy) {
        (spec.controls, spec.deletion_policy)
    }

    fn compile(spec: &Self::Spec, meta: &mut PolicyMeta, namespaces: &SystemNamespaces) -> Result<Self, Invalid> {
        if let Some(name) = spec.r#match.resources.iter().find(|name| !is_a_resource_name(name)) {
            let cause = format!("write {name:?} as lowercase plural[.group], such as deployments.apps");
            return Err(Invalid::new("spec.match.resources", cause));
        }
        let keys = KeyTemplates::compile(meta, spec.mode, [&spec.labels, &spec.annotations], Self::VARIABLES)?;
        if let Some(Orphan { labels, annotations }) = &spec.orphan {
            meta.orphans.extend(labels.iter().map(|name| Key::label(name)));
            meta.orphans.extend(annotations.iter().map(|name| Key::annotation(name)));
        }
        if let Some(key) = meta.orphans.intersection(&meta.keys).next() {
            return Err(Invalid::new("spec.orphan", format!("the policy still sets {key}")));
        }
        meta.scope = Scope::compile(&spec.r#match.scope, namespaces, spec.mode == Mode::Default, &mut meta.needs)?;
        meta.resources = spec.r#match.resources.iter().map(|name| name.as_str().into()).collect();
        for resource in &meta.resources {
            meta.needs.add(resource.clone(), &Paths::default(), &[Verb::Patch]);
            keys.templates.iter().for_each(|(_, template)| add_needs(&mut meta.needs, resource, template));
        }
        Ok(Self(keys))
    }

    fn watch(watches: &mut Watches, resources: &BTreeSet<ResourceName>, names_labels: bool, needs: Needs) {
        watch_keys(watches, resources, names_labels, &needs);
    }
}

pub struct MetadataKeys;

impl KeySource for MetadataKeys {
    fn desired<'p>(&self, round: &Round<'_, 'p>, desired: &mut Vec<DesiredKeys<'p>>) {
        desired.extend(round.candidates().filter_map(|(policy, MetadataRules(keys))| keys.desired(policy, round)));
    }
}

/// Repeats the CRD's validation rule, which a policy from a file has not been through.
fn is_a_resource_name(name: &str) -> bool {
    name.split('.')
        .all(|part| !part.is_empty() && part.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')))
}

/// Adds what must be cached to render a template for objects of this resource.
fn add_needs(needs: &mut Needs, resource: &ResourceName, template: &Template) {
    if let Some(paths) = template.needs("object") {
        needs.add(resource.clone(), paths, &[]);
    }
    if let Some(paths) = template.needs("namespace") {
        needs.add(ResourceName::NAMESPACES, paths, &[]);
    }
    if let Some(paths) = template.needs("workload").filter(|_| *resource == ResourceName::PODS) {
        needs.add(ResourceName::REPLICA_SETS, &Paths::default(), &[]);
        for workload in
            [ResourceName::DEPLOYMENTS, ResourceName::STATEFUL_SETS, ResourceName::DAEMON_SETS, ResourceName::JOBS]
        {
            needs.add(workload, paths, &[]);
        }
    }
}
