//! Adds `timeAdded` to a ManagedCluster's taints as it is written, on a hub where OCM's own webhook does not.

use std::{future::ready, sync::Arc};

use futures::future::BoxFuture;
use jiff::Timestamp;

use super::{api, decide::HubMode, hub::taints};
use crate::{
    k8s::{Caches, Paths, ResourceName, patch},
    policy_set::PolicySet,
    webhook::{Mutator, Review, Rule},
};

pub struct TaintTimes(pub HubMode);

impl Mutator for TaintTimes {
    fn rules(&self, _: &PolicySet) -> Vec<Rule> {
        Vec::from_iter((self.0 == HubMode::Standalone).then(|| Rule::for_writes(api::CLUSTERS)))
    }

    fn creates(&self) -> &'static [&'static str] {
        &[api::DECISIONS]
    }

    fn reads(&self, resource: &ResourceName, _: &PolicySet) -> Option<Arc<Paths>> {
        (self.0 == HubMode::Standalone && *resource == api::CLUSTERS).then(|| Paths::of(&["spec.taints"]).into())
    }

    fn works_before_sync(&self, _: &ResourceName, _: &PolicySet, _: &Caches) -> bool {
        true
    }

    fn mutate<'a>(&'a self, review: &'a mut Review<'_>) -> BoxFuture<'a, ()> {
        let taints =
            taints::with_time_added(review.object, review.stored, Timestamp::now()).filter(|_| !review.object.deleting);
        review.response.operations.extend(taints.map(|taints| patch::put(&taints::PATH, taints)));
        Box::pin(ready(()))
    }
}
