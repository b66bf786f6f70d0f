//! Makes each Node the owner of its NodeFacts, so that facts from any writer are garbage-collected with the Node.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use kube::Client;
use serde_json::json;
use tokio::time::Instant;

use super::{
    facts::{NODE_FACTS, owning_node},
    rules::NodeRules,
};
use crate::{
    controller::{Expectation, Reconciler, Reconciliation, WriteResult},
    k8s::{CacheEvent, Caches, Error, Object, ObjectId, Objects, ResourceName, patch, writer},
    policy_set::{PolicyChanges, PolicySet},
};

pub struct OwnerReferenceReconciler {
    pub client: Client,
    pub caches: Arc<Caches>,
}

pub struct SetOwner {
    facts: Arc<Object>,
    node: Arc<Object>,
}

impl OwnerReferenceReconciler {
    fn unowned(&self) -> Vec<ObjectId> {
        let all = self.caches.all(&NODE_FACTS.into());
        all.iter().filter(|facts| owning_node(facts).is_none()).map(|facts| facts.id.clone()).collect()
    }
}

impl Reconciler for OwnerReferenceReconciler {
    const NAME: &'static str = "nodefacts";
    const HAS_FINDINGS: bool = false;
    type Write = SetOwner;
    type Outcome = ();

    fn resync(&mut self, _: &PolicySet) -> Vec<ObjectId> {
        self.unowned()
    }

    fn map_policies(&mut self, _: &PolicyChanges) -> Vec<ObjectId> {
        self.unowned()
    }

    fn map_event(&mut self, event: &CacheEvent, _: &PolicySet) -> Vec<ObjectId> {
        let is_read = |resource: &ResourceName| *resource == NODE_FACTS || *resource == ResourceName::NODES;
        match event {
            CacheEvent::Object { id, .. } if id.resource == NODE_FACTS => vec![id.clone()],
            CacheEvent::Object { id, has_changed: true, .. } if is_read(&id.resource) => {
                vec![id.beside(NODE_FACTS, &id.name)]
            }
            CacheEvent::Resource { resource, .. } if is_read(resource) => self.unowned(),
            _ => Vec::new(),
        }
    }

    fn reconcile(&mut self, id: &ObjectId, policy_set: &PolicySet) -> Reconciliation<SetOwner> {
        let mut policies = policy_set.policies.of::<NodeRules>();
        let is_in_use = policies.any(|(policy, _)| policy.is_active() && policy.needs.0.contains_key(&id.resource));
        let get = |id: &ObjectId| self.caches.get_synced(id).filter(|object| is_in_use && !object.deleting);
        let facts = get(id).filter(|facts| owning_node(facts).is_none());
        let write = facts.zip(get(&id.beside(ResourceName::NODES, &id.name)));
        Reconciliation { write: write.map(|(facts, node)| SetOwner { facts, node }), ..Default::default() }
    }

    fn write(&mut self, write: SetOwner) -> BoxFuture<'static, WriteResult<()>> {
        let client = self.client.clone();
        async move {
            let result = write.apply(&client).await;
            let expectation = result.is_ok().then(|| Expectation::Replaced(write.facts.id.clone(), Some(write.facts)));
            WriteResult { result, expectation, outcome: None }
        }
        .boxed()
    }

    fn after_write(&mut self, _: &ObjectId, (): ()) {}

    fn expire(&mut self, _: Instant) {}
}

impl SetOwner {
    async fn apply(&self, client: &Client) -> Result<(), Error> {
        let Self { facts, node } = self;
        // A reference to a Node that has just gone would delete the facts that wait for its successor.
        let live = writer::fetch(client, &node.kind, &node.id, &Arc::default()).await?;
        if live.uid != node.uid || live.deleting {
            return Err(Error::Stale(format!("{} has changed", node.id)));
        }
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": &*node.id.name, "uid": &*node.uid});
        let operations = match facts.owners.is_empty() {
            true => patch::put_if_at(&facts.resource_version, &["metadata", "ownerReferences"], json!([owner])),
            false => patch::put_if_at(&facts.resource_version, &["metadata", "ownerReferences", "-"], owner),
        };
        writer::patch(client, facts, operations, &writer::own_params()).await.map(drop)
    }
}
