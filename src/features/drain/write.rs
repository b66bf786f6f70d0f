//! Sends the reconciler's writes to the API server, and records them as Events on the Deployment.

use std::sync::Arc;

use kube::Client;
use tracing::info;

use super::{
    decide::{Action, Step},
    records::detached_to,
};
use crate::{
    controller::{Expectation, WriteResult},
    k8s::{Error, EventType, Listing, NewEvent, Object, ResourceName, events, writer},
    policy::PolicyId,
    workloads::Workload,
};

pub struct Write {
    pub steps: Vec<Step>,
    /// This is `None` if the Deployment is gone, or no policy has it cached.
    pub deployment: Option<Arc<Workload>>,
    /// If the steps detach Pods, no more than this many may be detached afterwards.
    pub max_surge: Option<u32>,
}

impl Write {
    pub async fn send(self, client: Client) -> WriteResult<()> {
        if let Err(error) = self.confirm_room(&client).await {
            return WriteResult { result: Err(error), expectation: None, outcome: None };
        }
        let mut expectation = None;
        for step in &self.steps {
            match writer::patch(&client, &step.pod, step.patch.clone(), &writer::own_params()).await {
                Ok(pod) => {
                    expectation = Some(Expectation::Version(ResourceName::PODS.into(), pod.resource_version.into()))
                }
                Err(error) => {
                    let expectation = Some(Expectation::Replaced(step.pod.id.clone(), Some(step.pod.clone())));
                    return WriteResult { result: Err(error), expectation, outcome: None };
                }
            }
            let policy = step.policy.as_ref().map(PolicyId::as_str);
            info!(object = step.pod.id.to_string(), policy, reason = step.describe(), "changed");
            if let Some((deployment, event)) = self.deployment.as_ref().zip(event(step)) {
                events::publish(&client, &deployment.object, &event).await;
            }
        }
        WriteResult { result: Ok(()), expectation, outcome: None }
    }

    /// Counts the detached Pods at the API server, because a new leader's cache may lack the last leader's writes.
    async fn confirm_room(&self, client: &Client) -> Result<(), Error> {
        let Some((deployment, max_surge)) = self.deployment.as_ref().zip(self.max_surge) else { return Ok(()) };
        let (selector, mut detached) = (deployment.selector.as_ref().map(ToString::to_string), self.steps.len());
        let (namespace, labels) = (Some(&*deployment.id().namespace), selector.as_deref());
        let is_detached =
            |pod: Object| !pod.deleting && detached_to(&pod).is_some_and(|it| it.uid == deployment.object.uid);
        let listing = Listing { namespace, labels, ..Listing::of(ResourceName::PODS, &[]) };
        listing.each(client, |pod| detached += usize::from(is_detached(pod))).await?;
        match detached <= max_surge as usize {
            true => Ok(()),
            false => Err(Error::Stale("more Pods are detached than the cache shows".into())),
        }
    }
}

fn event(Step { pod, action, .. }: &Step) -> Option<NewEvent> {
    let (reason, note) = match action {
        Action::Detach => ("Surging", format!("Starting a replacement for Pod {} before it is evicted", pod.id.name)),
        Action::Reattach(why) => {
            ("Reattached", format!("Pod {} is back in its ReplicaSet, because {why}", pod.id.name))
        }
        Action::Forget => return None,
    };
    Some(NewEvent { type_: EventType::Normal, reason: reason.into(), note })
}
