//! `plan --verify` sends each planned write to the API server as a dry run, and notes what would stand in its way.

use std::collections::{BTreeSet, HashMap};

use futures::{StreamExt, stream};
use kube::Client;

use super::{
    entry::{Note, Topic},
    json_text::JsonText,
    result::Plan,
    simulation::{PlannedWrite, WriteRequest},
};
use crate::{
    k8s::{Error, ObjectId, ResourceName, dry_run},
    policy::{Cause, PolicyId},
};

/// A dry run passes through every webhook, so only a few are sent at once.
const CONCURRENT_WRITES: usize = 8;

impl Plan {
    pub async fn verify(&mut self, client: &Client) {
        let ids =
            self.objects.iter().map(|it| ObjectId::of(it.resource.clone(), it.namespace.clone(), it.name.clone()));
        let positions: HashMap<_, _> = ids.zip(0..).collect();
        // A write that has no entry is outside the namespace or the object that was asked about.
        let writes = self.writes.iter().filter_map(|write| {
            Some((*positions.get(&write.entry).or_else(|| positions.get(&write.object.id))?, write))
        });
        let tries =
            stream::iter(writes).map(async |(position, write)| (position, write, try_write(client, write).await));
        let answers: Vec<_> = tries.buffered(CONCURRENT_WRITES).collect().await;

        let is_verified = |answer: &Result<_, _>| matches!(answer, Ok(_) | Err(Error::Refused(_)));
        self.summary.verified = Some(answers.iter().filter(|(.., answer)| is_verified(answer)).count());
        for (position, write, answer) in answers {
            let is_a_new_pod = write.object.id.resource == ResourceName::PODS && write.object.created.is_none();
            let entry = &mut self.objects[position];
            let policies = BTreeSet::from_iter(entry.changes.iter().filter_map(|change| change.policy.as_ref()));
            let policy: Option<&PolicyId> = policies.first().copied().filter(|_| policies.len() == 1);
            entry.notes.push(match answer {
                Ok(false) => continue,
                Ok(true) if policies.iter().any(|policy| self.disruptive.contains(*policy)) => {
                    Note::general(Topic::Warning, Cause::RESTARTS_PODS.into())
                }
                Ok(true) => Note::held(Cause::PodTemplate, policy, Cause::RESTARTS_PODS),
                Err(Error::Refused(why)) if is_a_new_pod => {
                    Note::held(Cause::PodsRefused, policy, &format!("the API server would refuse a new Pod: {why}"))
                }
                Err(Error::Refused(why)) => {
                    Note::held(Cause::Refused, policy, &format!("the API server refuses it: {why}"))
                }
                Err(error) => Note::general(Topic::Problem, format!("cannot verify the write: {error}")),
            });
            entry.notes.sort();
            self.summary.problems += 1;
        }
    }
}

/// Returns true if the write would restart Pods.
async fn try_write(client: &Client, PlannedWrite { object, request, .. }: &PlannedWrite) -> Result<bool, Error> {
    match request {
        WriteRequest::Create(manifest) => dry_run::create(client, object, manifest).await.map(|()| false),
        WriteRequest::Patch(operations) => {
            dry_run::restarts_pods(client, object, operations.iter().flat_map(JsonText::parse).collect()).await
        }
        WriteRequest::Delete => dry_run::delete(client, object).await.map(|()| false),
    }
}
