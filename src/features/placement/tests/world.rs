//! The test fixture: a scheduler, and an in-memory stand-in for the API server.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
pub use serde_json::{Value, json};

pub use crate::testing::yaml;
pub use crate::testing::{NOW, with};
use crate::{
    features::placement::{
        HubMode, api,
        decide::{
            Fleet, Step, Trigger,
            explain::{Explanation, explain},
        },
        scheduler::Scheduler,
        write::{Write, decision_status},
    },
    k8s::{Object, ObjectId, ResourceName},
};

pub const PLACEMENT: &str = "Placement/ns/p";

/// Parses an id of the form `Kind/[namespace/]name`.
pub fn id(object: &str) -> ObjectId {
    let (kind, rest) = object.split_once('/').unwrap();
    let (namespace, name) = rest.split_once('/').unwrap_or(("", rest));
    ObjectId::new(ResourceName::new(&format!("{kind}s").to_lowercase(), api::GROUP), namespace, name)
}

pub fn labelled(labels: Value) -> Value {
    json!({"metadata": {"labels": labels}})
}

pub const NO_SELECT: &str = "[{key: k, effect: NoSelect}]";

pub struct World {
    pub scheduler: Scheduler,
    pub now: Timestamp,
    /// How many times a Placement has been decided.
    pub decisions: usize,
    mode: HubMode,
    objects: BTreeMap<ObjectId, (Value, Arc<Object>)>,
}

impl World {
    pub fn empty(mode: HubMode) -> Self {
        Self { scheduler: Scheduler::new(mode), now: NOW, decisions: 0, mode, objects: BTreeMap::new() }
    }

    /// Builds a fleet with the clusters `c1`, `c2` and so on in the set `s`, which is bound to the namespace `ns`.
    pub fn of(clusters: usize) -> Self {
        let mut world = Self::empty(HubMode::WithOcm);
        world.bind("s", 1..=clusters);
        world
    }

    pub fn bind(&mut self, set: &str, clusters: impl IntoIterator<Item = usize>) {
        self.patch(&format!("ManagedClusterSet/{set}"), json!({}));
        self.patch(&format!("ManagedClusterSetBinding/ns/{set}"), json!({"spec": {"clusterSet": set}}));
        clusters.into_iter().for_each(|number| drop(self.cluster(number, labelled(json!({api::SET_LABEL: set})))));
    }

    pub fn cluster(&mut self, number: usize, patch: Value) -> Vec<ObjectId> {
        self.patch(&format!("ManagedCluster/c{number}"), patch)
    }

    pub fn score(&mut self, cluster: usize, value: i32, valid_until: Option<Timestamp>) -> Vec<ObjectId> {
        let status = json!({"scores": [{"name": "demo", "value": value}], "validUntil": valid_until});
        self.patch(&format!("AddOnPlacementScore/c{cluster}/demo"), json!({"status": status}))
    }

    /// Stores a page of some other Placement, which lists these space-separated clusters.
    pub fn foreign_page(&mut self, name: &str, clusters: &str) {
        let clusters = Vec::from_iter(clusters.split(' ').map(Arc::from));
        self.patch(
            &format!("PlacementDecision/other/{name}"),
            json!({"status": decision_status(&clusters, &[].into())}),
        );
    }

    /// Creates the object or merges the patch into it, and returns what the scheduler then wants to reconcile.
    pub fn patch(&mut self, object: &str, patch: Value) -> Vec<ObjectId> {
        self.put(&id(object), Some(with(self.get(object), patch)))
    }

    pub fn delete(&mut self, object: &str) -> Vec<ObjectId> {
        self.put(&id(object), None)
    }

    pub fn get(&self, object: &str) -> Value {
        self.objects.get(&id(object)).map_or(Value::Null, |(manifest, _)| manifest.clone())
    }

    fn put(&mut self, id: &ObjectId, manifest: Option<Value>) -> Vec<ObjectId> {
        let old = self.objects.remove(id);
        let object = manifest.map(|manifest| {
            let generation =
                old.map_or(1, |(old, object)| object.generation + i64::from(old["spec"] != manifest["spec"]));
            let metadata = json!({"name": id.name, "namespace": id.namespace, "generation": generation});
            let manifest = with(manifest, json!({"metadata": metadata}));
            let object = Arc::new(Object::from_manifest(id.resource.as_str(), &manifest));
            self.objects.insert(id.clone(), (manifest, object.clone()));
            object
        });
        self.scheduler.handle_event(id, object)
    }

    /// Replaces the spec of the Placement `p`, without any write yet.
    pub fn submit(&mut self, spec: Value) {
        let mut manifest = self.get(PLACEMENT);
        manifest["spec"] = spec;
        self.put(&id(PLACEMENT), Some(manifest));
    }

    /// Replaces the spec of the Placement `p`, applies every write, and returns the selected clusters.
    pub fn place(&mut self, spec: &str) -> String {
        self.submit(yaml(spec));
        self.selected()
    }

    pub fn decide_all(&mut self) {
        let placements = self.objects.values().filter(|(_, object)| object.id.resource == api::PLACEMENTS);
        self.decisions += placements.filter(|(_, object)| self.scheduler.decide(object, self.now)).count();
    }

    pub fn next_write(&mut self) -> Option<Write> {
        self.decide_all();
        self.objects.values().find_map(|(_, object)| self.scheduler.next_write(object, self.now))
    }

    pub fn apply(&mut self, write: &Write) {
        self.scheduler.on_write_started(write);
        let id = write.target().0;
        let mut manifest = self.objects.get(&id).map_or(json!({}), |(manifest, _)| manifest.clone());
        match write {
            Write::Page { step: Step::Create(_, labels) | Step::SetLabels(_, labels), .. } => {
                manifest["metadata"]["labels"] = json!(labels);
            }
            Write::Page { step: Step::SetClusters(_, clusters, leaving), .. } => {
                manifest["status"] = json!(decision_status(clusters, leaving))
            }
            Write::Page { step: Step::Delete(_), .. } => return drop(self.put(&id, None)),
            Write::Status(_, status) => manifest["status"] = status.clone(),
            Write::Repair(_, operations) => json_patch::patch(&mut manifest, &operations[1..]).unwrap(),
            Write::Warnings(..) => return,
        }
        self.put(&id, Some(manifest));
    }

    /// Applies the scheduler's writes until it has no more, and returns them.
    pub fn settle(&mut self) -> Vec<Write> {
        let mut writes = Vec::new();
        while let Some(write) = self.next_write() {
            self.apply(&write);
            writes.push(write);
            assert!(writes.len() < 1000, "it does not settle: {:?}", writes.last());
        }
        writes
    }

    /// Applies every write, and returns the reason and the note of each Warning among them.
    pub fn warnings(&mut self) -> Vec<String> {
        let warnings = self.settle().into_iter().flat_map(|write| match write {
            Write::Warnings(_, warnings) => warnings,
            _ => Vec::new(),
        });
        warnings.map(|it| format!("{} {}", it.reason, it.note)).collect()
    }

    /// Simulates a new leader, which knows only what is stored.
    pub fn restart(&mut self) {
        self.scheduler.forget_all();
    }

    /// Returns the pages that a consumer finds for `p`, each with its clusters.
    pub fn pages(&self) -> Vec<(&Value, Vec<&str>)> {
        let manifests = self.objects.values().map(|(manifest, _)| manifest);
        let pages = manifests.filter(|it| it["metadata"]["labels"][api::PLACEMENT_LABEL] == "p").map(|page| {
            let decisions = page["status"]["decisions"].as_array().into_iter().flatten();
            (page, decisions.map(|decision| decision["clusterName"].as_str().unwrap()).collect())
        });
        pages.collect()
    }

    /// Returns the clusters that `p` lists right now.
    pub fn listed(&self) -> BTreeSet<String> {
        self.pages().into_iter().flat_map(|(_, clusters)| clusters).map(Into::into).collect()
    }

    /// Applies every write, and returns the clusters that `p` then lists, separated by spaces.
    pub fn selected(&mut self) -> String {
        self.settle();
        let mut clusters = Vec::from_iter(self.pages().into_iter().flat_map(|(_, clusters)| clusters));
        clusters.sort_unstable();
        clusters.join(" ")
    }

    pub fn count(&mut self) -> usize {
        self.selected().split_whitespace().count()
    }

    /// Applies every write, and returns the status, reason and message of one of the object's conditions.
    pub fn condition(&mut self, object: &str, type_: &str) -> String {
        self.settle();
        let conditions = self.get(object)["status"]["conditions"].take();
        let condition = conditions.as_array().unwrap().iter().find(|it| it["type"] == type_).unwrap();
        ["status", "reason", "message"].map(|field| condition[field].as_str().unwrap()).join(" ")
    }

    pub fn satisfied(&mut self) -> String {
        self.condition(PLACEMENT, "PlacementSatisfied")
    }

    pub fn misconfigured(&mut self) -> String {
        self.condition(PLACEMENT, "PlacementMisconfigured")
    }

    /// Explains what `p` would select with this spec, without changing anything.
    pub fn explain(&self, spec: Value) -> Explanation {
        let fleet = Fleet::of(self.mode, self.objects.values().map(|(_, object)| object.clone())).unwrap();
        let manifest = json!({"metadata": {"namespace": "ns", "name": "p"}, "spec": spec});
        explain(&Object::from_manifest(api::PLACEMENTS, &manifest), &fleet, &Trigger::Edit, self.now)
    }
}
