//! Reads the input of a plan from files, with no cluster.

mod controllers;
mod document;
mod kinds;
mod manifest;
mod outline;
mod reader;
mod yaml;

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
    k8s::{ObjectId, Objects, ResourceName, Snapshot, Strings, misspelling},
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
        let (edited, previewed) = (overlay.insert_others(&mut objects), overlay.policy_ids(&self.no_policies));
        for policy in self.no_policies.resources().flat_map(|resource| objects.all(resource)).chain(overlay.policies) {
            policies.replace(&policy, &self.namespaces);
        }
        let needs = |resource: &str| policies.metas().any(|policy| policy.needs.0.contains_key(&resource.into()));
        let changes_pods = policies
            .metas()
            .any(|policy| policy.resources.contains(&ResourceName::PODS.into()) || policy.defaults_pods);
        let hidden = if changes_pods { add_pods(&mut objects, &mut reader) } else { BTreeSet::new() };
        reader.warnings.extend(resources_without_objects(&policies, &objects));
        for namespace in &self.borrowed_namespaces {
            if objects.get(&namespace.id).is_none() && objects.iter().any(|it| it.id.namespace == namespace.id.name) {
                objects.insert(namespace.clone());
            }
        }
        let borrowed =
            self.borrowed_namespaces.iter().filter(|it| objects.get(&it.id).is_some_and(|used| Arc::ptr_eq(&used, it)));
        let mut hidden = BTreeSet::from_iter(borrowed.map(|it| it.id.clone()).chain(hidden));
        for name in
            new_namespaces(&objects, &self.namespace_labels).into_iter().filter(|_| needs(ResourceName::NAMESPACES))
        {
            let warning = format!("the Namespace {name} is not among the objects, so it is taken to have no labels");
            reader.warnings.extend(self.namespace_labels.is_empty().then_some(warning));
            let metadata = json!({"name": name, "labels": self.namespace_labels});
            let namespace = reader.object(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))?;
            hidden.extend((!self.namespace_labels.is_empty()).then(|| namespace.id.clone()));
            objects.insert(namespace);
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
        Ok(PlanInput {
            policy_set,
            objects,
            previewed,
            edited,
            hidden,
            focus,
            namespaces: self.namespaces.clone(),
            warnings,
            skipped: Vec::new(),
        })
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

/// Adds one Pod for each workload that is not stored yet, and returns the ReplicaSets and Jobs in between.
fn add_pods(objects: &mut Snapshot, reader: &mut Reader) -> BTreeSet<ObjectId> {
    let mut between = BTreeSet::new();
    for mut parent in Vec::from_iter(objects.iter().filter(|object| object.created.is_none()).cloned()) {
        // A template that makes no valid Pod is for the API server to refuse.
        while let Some(mut child) = controllers::child_of(&parent).and_then(|child| reader.object(child).ok()) {
            // Workloads of two kinds can have the same name.
            while objects.get(&child.id).is_some() {
                Arc::make_mut(&mut child).id =
                    child.id.beside(child.id.resource.as_str(), &format!("{}x", child.id.name));
            }
            between.extend((child.id.resource != ResourceName::PODS).then(|| child.id.clone()));
            objects.insert(child.clone());
            parent = child;
        }
    }
    between
}

/// Returns warnings about resources that policies name and no object has. A misspelt resource matches nothing, which
/// would look like a plan with no changes.
fn resources_without_objects(policies: &Policies, objects: &Snapshot) -> Vec<String> {
    let resources = BTreeSet::from_iter(objects.iter().map(|object| &object.id.resource));
    let idle = policies
        .metas()
        .filter(|it| !it.resources.is_empty() && it.resources.iter().all(|named| !resources.contains(named)));
    let mut warnings = Vec::from_iter(idle.map(|it| format!("no object is of a resource that {} names", it.id)));
    for (policy, named) in policies.metas().flat_map(|it| it.resources.iter().map(move |named| (it, named))) {
        if let Some(meant) = resources.iter().find(|it| it.plural() == named.plural() && !policy.resources.contains(it))
            && !resources.contains(named)
            && misspelling(named).is_none()
        {
            warnings.push(format!("{} names {named}, which is not {meant}", policy.id));
        }
    }
    warnings
}

/// Returns the Namespaces that the files lack and that may not exist yet, because none of their objects has been
/// stored. Any other missing Namespace does exist, and guessing its labels could show keys as withdrawn that will stay,
/// unless the user has given the `labels`.
fn new_namespaces(objects: &Snapshot, labels: &Strings) -> BTreeSet<Arc<str>> {
    let in_missing = objects.iter().filter(|it| it.id.namespace_id().is_some_and(|id| objects.get(&id).is_none()));
    let (stored, new): (Vec<_>, Vec<_>) = in_missing.partition(|object| object.created.is_some() && labels.is_empty());
    let [stored, new] = [stored, new].map(|all| BTreeSet::from_iter(all.iter().map(|it| it.id.namespace.clone())));
    &new - &stored
}
