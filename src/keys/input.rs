//! Everything that the decision on an object's keys reads, besides the policies.

use std::{
    ops::Deref,
    sync::{Arc, LazyLock},
};

use jiff::Timestamp;

use super::{desired::DesiredValue, record::Record, seal::Seal};
use crate::{
    k8s::{Key, Object, ObjectId, ResourceName},
    policy::{Cause, PolicyId, Related, Target},
    policy_set::PolicySet,
    workloads::PodState,
};

#[derive(Clone)]
pub struct Input<'a> {
    pub target: Target<'a>,
    /// A Node's ownership record must be sealed with this.
    pub seal: Option<Seal>,
    /// Replaced values are sealed with this and the object's uid.
    signing_key: Option<Arc<str>>,
    /// Another object still relies on these keys, as a budget does on a label that it selects by. They are not
    /// withdrawn yet.
    pub relied_on: Vec<Key>,
    /// A feature has worked these values out from other objects, each for one of its policies.
    pub values: Vec<(PolicyId, DesiredValue<'static>)>,
    /// A feature has looked these objects up, and reads them again to say why a key has no value.
    pub related: Vec<Arc<Object>>,
    /// Changing these keys would do harm, so only a policy with `allowDisruption` may. A taint may always be removed.
    pub disruptions: Vec<Disruption>,
    /// The object is reconciled again at this time, because a disruption may have ended by then.
    pub recheck_at: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub struct Disruption {
    pub key: Key,
    pub cause: Cause,
    /// What the change would do, such as "it would take the Pod out of Service web".
    pub message: String,
}

impl<'a> Deref for Input<'a> {
    type Target = Target<'a>;

    fn deref(&self) -> &Target<'a> {
        &self.target
    }
}

impl<'a> Input<'a> {
    /// Looks up the related objects with `find`, but only those that some policy reads.
    pub fn gather(
        object: &'a Object,
        policy_set: &PolicySet,
        now: Timestamp,
        mut find: impl FnMut(&ObjectId) -> Option<Arc<Object>>,
    ) -> Self {
        let is_read = |id: &ObjectId| policy_set.watches.reads(&object.id.resource, &id.resource);
        let mut target = Target::gather(object, now, |id| if is_read(id) { find(id) } else { None })
            .in_cluster(&policy_set.policies.cluster);
        if let Some(node) = node_read_for(object, policy_set).and_then(|node| find(&node)) {
            target.node = Related::Known(node);
        }
        let cluster_uid = policy_set.cluster_uid.as_ref().filter(|_| object.id.resource == ResourceName::NODES);
        let seal = cluster_uid.map(|uid| Seal::new(uid, &object.id.name));
        let (relied_on, values, related, disruptions) = Default::default();
        Self {
            target,
            seal,
            signing_key: policy_set.signing_key.clone(),
            relied_on,
            values,
            related,
            disruptions,
            recheck_at: None,
        }
    }

    /// Returns the same input for another version of the object.
    pub(super) fn for_version(&self, object: &'a Object) -> Self {
        Self { target: Target { object, ..self.target.clone() }, ..self.clone() }
    }

    /// Returns the seal for the values that are replaced on this stored object.
    pub(super) fn seal_of(&self, stored: &Object) -> Option<Seal> {
        self.signing_key.as_ref().map(|secret| Seal::new(secret, &stored.uid))
    }

    pub fn record(&self) -> Record {
        Record::of(self.object, self.seal.as_ref())
    }
}

/// Returns the Node of a bound Pod, if some policy reads Pods' Nodes.
pub fn node_read_for(object: &Object, policy_set: &PolicySet) -> Option<ObjectId> {
    static NODES: LazyLock<ResourceName> = LazyLock::new(|| ResourceName::NODES.into());
    let is_read = object.id.resource == ResourceName::PODS && policy_set.watches.reads(&object.id.resource, &NODES);
    is_read.then(|| PodState::of(object).node).flatten().map(|name| ObjectId::new(NODES.clone(), "", &name))
}
