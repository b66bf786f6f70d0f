//! A copy of the objects, to which the planners make the writes that the controllers would make.

use std::sync::Arc;

use anyhow::Context;
use jiff::Timestamp;
use json_patch::PatchOperation;

use super::input::PlanInput;
use crate::k8s::{Object, ObjectId, Objects, Snapshot};

pub struct Simulation<'a> {
    pub input: &'a PlanInput,
    pub now: Timestamp,
    /// The objects as they are after the writes so far.
    pub objects: Snapshot,
    /// The ids of the initial objects and then of every write, in order. A planner follows this list like a watch.
    pub written: Vec<ObjectId>,
}

impl<'a> Simulation<'a> {
    pub(super) fn new(input: &'a PlanInput, now: Timestamp) -> Self {
        let mut simulation = Self { input, now, objects: Snapshot::default(), written: Vec::new() };
        input.objects.iter().for_each(|object| simulation.store(object.clone()));
        simulation
    }

    pub fn store(&mut self, object: Arc<Object>) {
        self.written.push(object.id.clone());
        self.objects.insert(object);
    }

    pub fn patch(&mut self, object: &Object, operations: &[PatchOperation]) -> anyhow::Result<()> {
        let patched = object.patched(operations).with_context(|| format!("cannot try a change to {}", object.id))?;
        self.store(Arc::new(patched));
        Ok(())
    }

    pub fn delete(&mut self, id: &ObjectId) {
        self.written.push(id.clone());
        self.objects.remove(id);
    }

    pub fn is_deleted(&self, object: &Object) -> bool {
        self.objects.get(&object.id).is_none()
    }
}
