//! A copy of the objects, to which the planners make the writes that the controllers would make.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Context;
use jiff::Timestamp;
use json_patch::PatchOperation;

use super::{input::PlanInput, json_text::JsonText};
use crate::k8s::{Kind, Object, ObjectId, Objects, Paths, Snapshot};

pub struct Simulation<'a> {
    pub input: &'a PlanInput,
    pub now: Timestamp,
    /// The objects as they are after the writes so far.
    pub objects: Snapshot,
    /// The ids of the initial objects and then of every write, in order. A planner follows this list like a watch.
    pub written: Vec<ObjectId>,
    /// What would be sent to the API server for each object.
    pub(super) writes: BTreeMap<ObjectId, PlannedWrite>,
}

#[derive(Debug)]
pub(super) struct PlannedWrite {
    /// The plan lists the write under this object. For a budget, that is its workload.
    pub entry: ObjectId,
    pub object: Arc<Object>,
    pub request: WriteRequest,
}

#[derive(Debug)]
pub(super) enum WriteRequest {
    /// This has the manifest as JSON.
    Create(String),
    /// This has the operations.
    Patch(Vec<JsonText>),
    Delete,
}

impl<'a> Simulation<'a> {
    pub(super) fn new(input: &'a PlanInput, now: Timestamp) -> Self {
        let mut simulation =
            Self { input, now, objects: Snapshot::default(), written: Vec::new(), writes: BTreeMap::new() };
        input.objects.iter().for_each(|object| simulation.store(object.clone()));
        simulation
    }

    fn store(&mut self, object: Arc<Object>) {
        self.written.push(object.id.clone());
        self.objects.insert(object);
    }

    /// Creates an object, and returns its id. In this method and the next two, `entry` is the object under which the
    /// plan lists the write.
    pub fn create(&mut self, entry: &ObjectId, kind: Kind, manifest: String) -> anyhow::Result<ObjectId> {
        let object = Arc::new(Object::parse(&manifest, &Arc::new(kind), &Arc::new(Paths::Whole))?);
        self.store(object.clone());
        let (id, request) = (object.id.clone(), WriteRequest::Create(manifest));
        // The name of an object that the plan deletes first is still taken in the cluster.
        self.writes.entry(id.clone()).or_insert(PlannedWrite { entry: entry.clone(), object, request });
        Ok(id)
    }

    /// Notes an object that someone else is going to create, so that `--verify` tries it. The plan does not get it.
    pub fn expect_creation(&mut self, entry: &ObjectId, kind: Arc<Kind>, manifest: String) -> anyhow::Result<()> {
        let object = Arc::new(Object::parse(&manifest, &kind, &Arc::default())?);
        self.writes.insert(
            object.id.clone(),
            PlannedWrite { entry: entry.clone(), object, request: WriteRequest::Create(manifest) },
        );
        Ok(())
    }

    pub fn patch(
        &mut self,
        entry: &ObjectId,
        object: &Arc<Object>,
        operations: &[PatchOperation],
    ) -> anyhow::Result<()> {
        let patched = object.patched(operations).with_context(|| format!("cannot try a change to {}", object.id))?;
        self.store(Arc::new(patched));
        let first =
            PlannedWrite { entry: entry.clone(), object: object.clone(), request: WriteRequest::Patch(Vec::new()) };
        if let WriteRequest::Patch(all) = &mut self.writes.entry(object.id.clone()).or_insert(first).request {
            all.extend(operations.iter().map(JsonText::of));
        }
        Ok(())
    }

    pub fn delete(&mut self, entry: &ObjectId, id: &ObjectId) {
        self.written.push(id.clone());
        self.objects.remove(id);
        self.writes.remove(id);
        let write = |object| PlannedWrite { entry: entry.clone(), object, request: WriteRequest::Delete };
        self.writes.extend(self.input.objects.get(id).map(|object| (id.clone(), write(object))));
    }

    pub fn is_deleted(&self, object: &Object) -> bool {
        self.objects.get(&object.id).is_none()
    }
}
