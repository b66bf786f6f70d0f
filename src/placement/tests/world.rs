//! A scheduler, and the manifests that it has been shown.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
pub use serde_json::{Value, json};

pub use crate::policy::testing::{NOW, with};
use crate::{
    cluster::{Object, ObjectId, ResourceName},
    placement::{
        Scheduler, Setting, Write, api,
        decide::{
            Fleet, Step, Trigger,
            explain::{Explanation, explain},
        },
        write::listing,
    },
};

pub const PLACEMENT: &str = "Placement/ns/p";

pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("{error}"))
}

/// From `Kind/[namespace/]name`.
pub fn id(object: &str) -> ObjectId {
    let (kind, rest) = object.split_once('/').unwrap();
    let (namespace, name) = rest.split_once('/').unwrap_or(("", rest));
    ObjectId::new(ResourceName::new(&format!("{kind}s").to_lowercase(), api::GROUP), namespace, name)
}

pub fn labelled(labels: Value) -> Value {
    json!({"metadata": {"labels": labels}})
}

pub struct World {
    pub scheduler: Scheduler,
    pub now: Timestamp,
    /// How many times a Placement has been decided.
    pub decisions: usize,
    setting: Setting,
    objects: BTreeMap<ObjectId, (Value, Arc<Object>)>,
}

impl World {
    pub fn empty(setting: Setting) -> Self {
        Self { scheduler: Scheduler::new(setting), now: NOW, decisions: 0, setting, objects: BTreeMap::new() }
    }

    /// With the clusters `c1` and on in the set `s`, which is bound to the namespace `ns`.
    pub fn of(clusters: usize) -> Self {
        let mut world = Self::empty(Setting::OcmHub);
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

    /// A page of some other Placement.
    pub fn foreign(&mut self, name: &str, clusters: &str) {
        let clusters = Vec::from_iter(clusters.split(' ').map(Arc::from));
        self.patch(&format!("PlacementDecision/other/{name}"), json!({"status": listing(&clusters)}));
    }

    /// Creates or merges, and returns what the scheduler then wants to examine.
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
        self.scheduler.absorb(id, object)
    }

    /// Replaces the spec of the Placement `p`, without any write yet.
    pub fn submit(&mut self, spec: Value) {
        let mut manifest = self.get(PLACEMENT);
        manifest["spec"] = spec;
        self.put(&id(PLACEMENT), Some(manifest));
    }

    /// The same, and returns what it then selects.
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

    pub fn carry_out(&mut self, write: &Write) {
        self.scheduler.sending(write);
        let id = write.target().0;
        let mut manifest = self.objects.get(&id).map_or(json!({}), |(manifest, _)| manifest.clone());
        match write {
            Write::Page { step: Step::Create(_, labels) | Step::Label(_, labels), .. } => {
                manifest["metadata"]["labels"] = json!(labels);
            }
            Write::Page { step: Step::Fill(_, clusters), .. } => manifest["status"] = json!(listing(clusters)),
            Write::Page { step: Step::Delete(_), .. } => return drop(self.put(&id, None)),
            Write::Status(_, status) => manifest["status"] = status.clone(),
            Write::Repair(_, operations) => json_patch::patch(&mut manifest, &operations[1..]).unwrap(),
            Write::Tell(..) => return,
        }
        self.put(&id, Some(manifest));
    }

    pub fn settle(&mut self) -> Vec<Write> {
        let mut writes = Vec::new();
        while let Some(write) = self.next_write() {
            self.carry_out(&write);
            writes.push(write);
            assert!(writes.len() < 1000, "it does not settle: {:?}", writes.last());
        }
        writes
    }

    /// A new leader, which knows only what is stored.
    pub fn restart(&mut self) {
        self.scheduler.forget_all();
    }

    /// The pages that a consumer finds for `p`, each with its clusters.
    pub fn pages(&self) -> Vec<(&Value, Vec<&str>)> {
        let manifests = self.objects.values().map(|(manifest, _)| manifest);
        let pages = manifests.filter(|it| it["metadata"]["labels"][api::PLACEMENT_LABEL] == "p").map(|page| {
            let decisions = page["status"]["decisions"].as_array().into_iter().flatten();
            (page, decisions.map(|decision| decision["clusterName"].as_str().unwrap()).collect())
        });
        pages.collect()
    }

    /// Once settled.
    pub fn selected(&mut self) -> String {
        self.settle();
        let mut clusters = Vec::from_iter(self.pages().into_iter().flat_map(|(_, clusters)| clusters));
        clusters.sort_unstable();
        clusters.join(" ")
    }

    pub fn count(&mut self) -> usize {
        self.selected().split_whitespace().count()
    }

    /// Its status, reason and message.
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

    /// What `p` would come to with this spec.
    pub fn explain(&self, spec: Value) -> Explanation {
        let fleet = Fleet::of(self.setting, self.objects.values().map(|(_, object)| object.clone())).unwrap();
        let manifest = json!({"metadata": {"namespace": "ns", "name": "p"}, "spec": spec});
        explain(&Object::from_manifest(api::PLACEMENTS, &manifest), &fleet, Trigger::Change, self.now)
    }
}
