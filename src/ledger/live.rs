//! Asks the API server which policies exist, because a cache cannot prove that one is absent.

use std::{collections::BTreeMap, sync::Arc};

use tokio::time::Instant;

use crate::{
    k8s::{Crd, Error, Installation, Listing, Object, ResourceName},
    policy::{Policies, PolicyId, PolicyKind},
};

/// The uid of the CRD of each kind of policy.
pub type CrdUids = BTreeMap<ResourceName, Arc<str>>;

pub struct LivePolicies {
    /// The answers are at least as new as this.
    pub read_at: Instant,
    /// The uid and the generation of each policy.
    pub versions: BTreeMap<PolicyId, (Arc<str>, i64)>,
    /// A kind whose CRD is gone or is being deleted has no uid here, and no policies.
    pub crd_uids: CrdUids,
    pub is_deployment_gone: bool,
}

impl LivePolicies {
    pub async fn read(installation: Installation, kinds: Vec<PolicyKind>) -> Result<Self, Error> {
        let (client, read_at) = (&installation.client, Instant::now());
        let (mut versions, mut crd_uids) = (BTreeMap::new(), CrdUids::new());
        for PolicyKind { name, resource, .. } in kinds {
            let crd = Crd::read(client, &resource).await?;
            let Some(uid) = crd.uid() else { continue };
            let add = |it: Object| drop(versions.insert(PolicyId::new(&name, &it.id.name), (it.uid, it.generation)));
            let is_served = Listing::of(resource.clone(), &[]).each(client, add).await?;
            if !is_served || Crd::read(client, &resource).await? != crd {
                return Err(Error::Unavailable(format!("the CRD {resource} is changing")));
            }
            crd_uids.insert(resource, uid.clone());
        }
        Ok(Self { read_at, versions, crd_uids, is_deployment_gone: installation.is_deployment_gone().await? })
    }

    /// Lists the kinds of which `cached` has other policies, or other generations of them.
    pub fn differing<'a>(&self, cached: &'a Policies) -> Vec<&'a ResourceName> {
        let differs = |id: &&PolicyId| {
            cached.meta(id).map(|it| (&it.uid, &it.generation)) != self.versions.get(*id).map(|it| (&it.0, &it.1))
        };
        let ids = Vec::from_iter(cached.metas().map(|it| &it.id).chain(self.versions.keys()).filter(differs));
        cached.kinds().filter(|kind| ids.iter().any(|id| id.kind() == &*kind.name)).map(|it| &it.resource).collect()
    }
}
