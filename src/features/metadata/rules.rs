//! Checks and compiles a MetadataPolicy, and says which keys it wants on an object.

use std::collections::BTreeSet;

use super::api::{MetadataPolicy, MetadataPolicySpec, Orphan};
use crate::{
    k8s::{Field, Key, Needs, Paths, ResourceName, Verb},
    keys::{DesiredKeys, KeyCopy, KeySource, KeyTemplates, Round, desired_copies, watch_keys},
    policy::{
        PolicyMeta, Rules, Scope, SystemNamespaces, Watches,
        api::{Controls, DeletionPolicy, Invalid, Mode},
    },
};

#[derive(Debug)]
pub struct MetadataRules {
    keys: KeyTemplates,
    copies: Vec<KeyCopy>,
}

impl MetadataRules {
    /// A MetadataPolicy's templates can read these variables.
    pub const VARIABLES: &[&str] = &["object", "namespace", "workload", "cronJob", "node", "cluster", "user"];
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
        meta.scope = Scope::compile(
            &spec.r#match.scope,
            spec.exclude.as_ref(),
            Self::VARIABLES,
            namespaces,
            spec.mode == Mode::Default,
        )?;
        meta.resources = spec.r#match.resources.iter().map(|name| name.as_str().into()).collect();
        for resource in &meta.resources {
            meta.needs.add(resource.clone(), &Paths::default(), &[Verb::Patch]);
            meta.scope.add_needs(&mut meta.needs, resource);
            keys.templates.iter().for_each(|(_, template)| template.add_needs(&mut meta.needs, resource));
        }
        meta.reads_user = meta.scope.reads("user") || keys.templates.iter().any(|(_, it)| it.needs("user").is_some());
        let mut copies = Vec::new();
        for (field, sources) in [(Field::Label, &spec.copy_labels), (Field::Annotation, &spec.copy_annotations)] {
            let sources = sources
                .iter()
                .flat_map(|it| [("workload", &it.workload), ("namespace", &it.namespace), ("node", &it.node)]);
            let sources = sources.filter(|(_, patterns)| !patterns.is_empty());
            copies.extend(sources.map(|(from, patterns)| KeyCopy::compile(field, from, patterns, meta)));
        }
        Ok(Self { keys, copies })
    }

    fn watch(watches: &mut Watches, resources: &BTreeSet<ResourceName>, names_labels: bool, needs: Needs) {
        watch_keys(watches, resources, names_labels, &needs);
    }
}

pub struct MetadataKeys;

impl KeySource for MetadataKeys {
    fn desired<'p>(&self, round: &Round<'_, 'p>, desired: &mut Vec<DesiredKeys<'p>>) {
        for (policy, MetadataRules { keys, copies }) in round.candidates() {
            let Some(mut keys) = keys.desired(policy, round) else { continue };
            let mut copies = desired_copies(copies, policy, keys.matched, round);
            copies.retain(|key, _| keys.values.iter().all(|(own, _)| *own != key));
            keys.copies.extend(copies);
            desired.push(keys);
        }
    }
}

/// Repeats the CRD's validation rule, which a policy from a file has not been through.
fn is_a_resource_name(name: &str) -> bool {
    name.split('.')
        .all(|part| !part.is_empty() && part.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')))
}
