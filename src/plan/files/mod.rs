//! Reads the input of a plan from files, with no cluster.

mod document;
mod kinds;
mod manifest;
mod outline;
mod reader;

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use anyhow::{Context, ensure};
use serde_json::json;

pub use self::{
    document::SourceFile,
    reader::{Overlay, Reader, open},
};
use super::{
    input::{Focus, PlanInput},
    kind_and_name::KindAndName,
    request::PlanRequest,
};
use crate::{
    k8s::{ObjectId, Objects, ResourceName, Snapshot},
    ledger::Ledger,
    policy::Policies,
    policy_set::PolicySet,
};

impl PlanRequest {
    /// Reads the input from the paths that `--policy` and `--filename` name.
    pub fn read_files(&mut self, policy_files: &[PathBuf], object_files: &[PathBuf]) -> anyhow::Result<PlanInput> {
        let from_input = policy_files.iter().chain(object_files).filter(|path| *path == "-");
        ensure!(from_input.count() <= 1, "standard input can be read only once");
        self.read_sources(open(policy_files)?, open(object_files)?)
    }

    pub(super) fn read_sources(
        &mut self,
        policies: Vec<SourceFile>,
        objects: Vec<SourceFile>,
    ) -> anyhow::Result<PlanInput> {
        let mut reader = Reader::new(self);
        let overlay = reader.overlay(policies)?;
        let found = reader.objects(objects)?;
        ensure!(!found.is_empty(), "there is no object in what -f names");

        let (mut objects, mut policies) = (Snapshot::default(), self.no_policies.clone());
        found.into_iter().for_each(|object| drop(objects.insert(object)));
        let edited = overlay.insert_others(&mut objects);
        for policy in self.no_policies.resources().flat_map(|resource| objects.all(resource)).chain(overlay.policies) {
            policies.replace(&policy, &self.namespaces);
        }
        reader.warnings.extend(resources_without_objects(&policies, &objects));
        if policies.metas().any(|policy| policy.needs.0.contains_key(&ResourceName::NAMESPACES.into())) {
            for name in new_namespaces(&objects) {
                let warning =
                    format!("the Namespace {name} is not among the objects, so it is taken to have no labels");
                reader.warnings.push(warning);
                let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
                objects.insert(reader.object(namespace)?);
            }
        }
        let warnings = reader.warnings;
        let focus = self.target.as_ref().map(|target| self.find(target, &objects)).transpose()?;
        self.prepare(&Vec::from_iter(objects.iter().map(|object| object.id.clone())));
        let mut ledger = Ledger::default();
        for planner in &self.planners {
            objects.iter().for_each(|object| planner.add_to_ledger(object, &mut ledger));
        }
        ledger.0.retain(|policy, _| policies.get(policy).is_some());
        let policy_set = PolicySet::new(1, policies, ledger, &BTreeSet::new());
        let focus = focus.map_or(Focus::Everything, Focus::Object);
        Ok(PlanInput { policy_set, objects, edited, focus, namespaces: self.namespaces.clone(), warnings })
    }

    /// Returns the id of the one object that the KIND/NAME argument names.
    fn find(&self, target: &KindAndName, objects: &Snapshot) -> anyhow::Result<ObjectId> {
        let is_in_scope =
            |id: &ObjectId| id.namespace.is_empty() || self.namespace.as_ref().is_none_or(|it| **it == *id.namespace);
        let mut found =
            objects.iter().filter(|it| *it.id.name == target.name && target.is_of(&it.kind.api) && is_in_scope(&it.id));
        let first = found.next().with_context(|| format!("there is no {target} in what -f names"))?;
        ensure!(found.next().is_none(), "there is more than one {target}: say which with -n");
        Ok(first.id.clone())
    }
}

/// Returns warnings about resources that policies name and no object has. A misspelt resource matches nothing, which
/// would look like a plan with no changes.
fn resources_without_objects(policies: &Policies, objects: &Snapshot) -> Vec<String> {
    let resources = BTreeSet::from_iter(objects.iter().map(|object| &object.id.resource));
    let idle = policies.metas().filter(|it| it.resources.iter().all(|named| !resources.contains(named)));
    let mut warnings = Vec::from_iter(idle.map(|it| format!("no object is of a resource that {} names", it.id)));
    for (policy, named) in policies.metas().flat_map(|it| it.resources.iter().map(move |named| (it, named))) {
        if let Some(meant) = resources.iter().find(|it| it.plural() == named.plural() && !policy.resources.contains(it))
            && !resources.contains(named)
        {
            warnings.push(format!("{} names {named}, which is not {meant}", policy.id));
        }
    }
    warnings
}

/// Returns the Namespaces that the files lack and that may not exist yet, because none of their objects has been
/// stored. Any other missing Namespace does exist, and guessing its labels could show keys as withdrawn that will stay.
fn new_namespaces(objects: &Snapshot) -> BTreeSet<Arc<str>> {
    let in_missing = objects.iter().filter(|it| it.id.namespace_id().is_some_and(|id| objects.get(&id).is_none()));
    let (stored, new): (Vec<_>, Vec<_>) = in_missing.partition(|object| object.created.is_some());
    let [stored, new] = [stored, new].map(|all| BTreeSet::from_iter(all.iter().map(|it| it.id.namespace.clone())));
    &new - &stored
}
