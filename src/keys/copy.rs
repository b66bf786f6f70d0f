//! Copies labels and annotations by glob from an object's Namespace, workload or Node.

use std::collections::{BTreeMap, BTreeSet};

use super::{desired::DesiredValue, source::Round};
use crate::{
    k8s::{Field, Globs, Key, Paths, ResourceName, is_glob, validation::is_under},
    policy::{PolicyMeta, Related, Target},
    workloads::{MADE_BY_PDB_CONTROLLER, MANAGED_BY},
};

const TRACKING_LABELS: [&str; 3] = ["app.kubernetes.io/instance", MANAGED_BY.0, MADE_BY_PDB_CONTROLLER.0];
const TRACKING_DOMAINS: [&str; 12] = [
    "addonmanager.kubernetes.io",
    "applyset.kubernetes.io",
    "argocd.argoproj.io",
    "fluxcd.io",
    "helm.sh",
    "kapp.k14s.io",
    "kluctl.io",
    "kubecfg.ksonnet.io",
    // Rancher Fleet, k3s and RKE2 use this one.
    "objectset.rio.cattle.io",
    "operator.istio.io",
    "qbec.io",
    "tanka.dev",
];

/// Whether a deployment tool recognises its own objects by this key. It would prune an object that got a copy.
pub fn is_tracking(key: &str) -> bool {
    TRACKING_LABELS.contains(&key) || TRACKING_DOMAINS.iter().any(|domain| is_under(key, domain))
}

/// The keys of one kind that are copied from one related object.
#[derive(Debug)]
pub struct KeyCopy {
    field: Field,
    /// The name of the related object among the templates' variables.
    from: &'static str,
    globs: Globs,
    /// The patterns that are whole names.
    literals: BTreeSet<String>,
    /// What the related object's cache must keep.
    paths: Paths,
}

impl KeyCopy {
    /// Adds the patterns to the policy's keys, and what must be cached to its needs.
    pub fn compile(field: Field, from: &'static str, patterns: &[String], meta: &mut PolicyMeta) -> Self {
        let globs = Globs::new(patterns);
        let included = Vec::from_iter(globs.included());
        let paths = Paths::of_annotations(included.iter().filter(|_| field == Field::Annotation).map(String::as_str));
        meta.keys.extend(included.iter().map(|pattern| Key::new(field, pattern)));
        meta.resources.iter().for_each(|resource| Target::add_needs(&mut meta.needs, resource, from, &paths));
        Self { field, from, globs, literals: included.into_iter().filter(|it| !is_glob(it)).collect(), paths }
    }

    /// A glob passes over the keys that would mislead some program if they were on another object.
    fn includes(&self, name: &str) -> bool {
        let describes_its_object = match self.field {
            Field::Annotation => is_under(name, "kubernetes.io") || is_under(name, "k8s.io"),
            _ => name == "kubernetes.io/metadata.name",
        };
        self.globs.matches(name)
            && !is_under(name, "trimtab.dev")
            && (self.literals.contains(name) || !describes_its_object && !is_tracking(name))
    }
}

/// Returns the keys to copy. Of two sources that have a key, the earlier one in `copies` wins.
pub fn desired_copies<'a>(
    copies: &[KeyCopy],
    policy: &PolicyMeta,
    is_matched: bool,
    round: &Round,
) -> BTreeMap<Key, DesiredValue<'a>> {
    let mut desired = BTreeMap::new();
    for copy in copies.iter().filter(|_| round.input.object.id.resource != ResourceName::NAMESPACES).rev() {
        match round.input.related(copy.from) {
            None | Some(Related::Absent) => {}
            Some(Related::Known(source)) if is_matched && source.kept.covers(&copy.paths) => {
                let values = source.strings(copy.field).iter().filter(|(name, _)| copy.includes(name));
                desired.extend(
                    values.map(|(name, value)| {
                        (Key::new(copy.field, name), DesiredValue::Value(value.to_owned().into()))
                    }),
                );
            }
            // What was copied earlier stays until its source is known again.
            Some(_) => {
                let owned = round.draft.record.entries.iter().filter(|(_, entry)| entry.policy == policy.id);
                let copied = owned.filter(|(key, _)| key.field == copy.field && copy.includes(&key.name));
                desired.extend(copied.map(|(key, _)| (key.clone(), DesiredValue::Unknown)));
            }
        }
    }
    desired
}
