//! A MetadataPolicy, checked and compiled.

use super::api::{MetadataPolicy, MetadataPolicySpec};
use crate::{
    cluster::{Needs, Paths, ResourceName, Verb},
    policy::{
        self, Defaults, Head, Invalid, Scope, Template,
        api::{Controls, DeletionPolicy, Mode},
    },
};

#[derive(Debug)]
pub struct Rules {
    pub defaults: Defaults,
}

impl Rules {
    /// What its templates see.
    pub const VARIABLES: &[&str] = &["object", "namespace", "workload"];
}

impl policy::Rules for Rules {
    type Api = MetadataPolicy;
    type Spec = MetadataPolicySpec;

    fn common(spec: &Self::Spec) -> (&Controls, DeletionPolicy) {
        (&spec.controls, spec.deletion_policy)
    }

    fn compile(spec: &Self::Spec, head: &mut Head, own_namespace: &str) -> Result<Self, Invalid> {
        if let Some(name) = spec.r#match.resources.iter().find(|name| !is_a_resource_name(name)) {
            return Err(Invalid::new(
                "spec.match.resources",
                format!("write {name:?} as lowercase plural[.group], such as deployments.apps"),
            ));
        }
        let templates = Defaults::compile_templates(&spec.labels, &spec.annotations, Self::VARIABLES)?;
        let scope = Scope::compile(&spec.r#match.scope, own_namespace, spec.mode == Mode::Default, &mut head.needs)?;
        head.resources = spec.r#match.resources.iter().map(|name| name.as_str().into()).collect();
        head.keys = templates.iter().map(|(key, _)| key.clone()).collect();
        for resource in &head.resources {
            head.needs.add(resource.clone(), &Paths::default(), &[Verb::Patch]);
            templates.iter().for_each(|(_, template)| add_needs(&mut head.needs, resource, template));
        }
        Ok(Self { defaults: Defaults { scope, mode: spec.mode, templates } })
    }
}

/// The CRD's own rule, for a policy that comes from a file.
fn is_a_resource_name(name: &str) -> bool {
    name.split('.')
        .all(|part| !part.is_empty() && part.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')))
}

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
