//! Checks what a decision read from the caches against the API server, before something is removed because of it.
//!
//! A write is conditional on the object that it changes, but not on the others that the decision read, such as a
//! Namespace or a policy. A watch that has gone silent leaves those out of date, and nothing else shows it.

use std::{cell::RefCell, sync::Arc, time::Duration};

use compact_str::CompactString;
use futures::future::try_join_all;
use jiff::Timestamp;
use kube::Client;
use tokio::time::Instant;

use super::{caches::Caches, snapshot::Objects};
use crate::k8s::{Digest, Error, Listing, Object, ObjectId, Paths, ResourceName, writer};

/// An answer is used again for this long, so that a withdrawal from many objects does not ask about their policy and
/// their Namespace for each of them.
const CONFIRMED_FOR: Duration = Duration::from_secs(1);

/// The objects that a decision looked up, each with the version that it found.
#[derive(Default)]
pub struct Evidence {
    objects: Vec<(ObjectId, Option<Arc<Object>>)>,
    /// Each id has no name, and stands for all objects of its resource in its namespace.
    lists: Vec<(ObjectId, Vec<Arc<Object>>)>,
}

/// Reads the caches, and collects the evidence.
pub struct Recorder<'a> {
    caches: &'a Caches,
    evidence: RefCell<Evidence>,
}

impl<'a> Recorder<'a> {
    pub fn new(caches: &'a Caches) -> Self {
        Self { caches, evidence: RefCell::default() }
    }

    /// Returns the evidence, with the cached versions of these objects added.
    pub fn finish(self, others: impl IntoIterator<Item = ObjectId>) -> Evidence {
        others.into_iter().for_each(|id| drop(self.get(&id)));
        let mut evidence = self.evidence.into_inner();
        evidence.objects.sort_by(|a, b| a.0.cmp(&b.0));
        evidence.objects.dedup_by(|a, b| a.0 == b.0);
        evidence.lists.dedup_by(|a, b| a.0 == b.0);
        evidence
    }
}

impl Objects for Recorder<'_> {
    fn is_synced(&self, resource: &ResourceName) -> bool {
        self.caches.is_synced(resource)
    }

    fn crd_created(&self, resource: &ResourceName) -> Option<Timestamp> {
        self.caches.crd_created(resource)
    }

    fn get(&self, id: &ObjectId) -> Option<Arc<Object>> {
        let found = self.caches.get(id);
        self.evidence.borrow_mut().objects.push((id.clone(), found.clone()));
        found
    }

    fn all(&self, resource: &ResourceName) -> Vec<Arc<Object>> {
        self.caches.all(resource)
    }

    fn in_namespace(&self, resource: &ResourceName, namespace: &str) -> Vec<Arc<Object>> {
        let found = self.caches.in_namespace(resource, namespace);
        self.evidence.borrow_mut().lists.push((ObjectId::new(resource.clone(), namespace, ""), found.clone()));
        found
    }

    fn controlled_by(&self, resource: &ResourceName, uid: &str) -> Vec<Arc<Object>> {
        self.caches.controlled_by(resource, uid)
    }
}

impl Evidence {
    /// Succeeds if the API server has each object as the decision found it.
    pub async fn confirm(&self, client: &Client, caches: &Caches) -> Result<(), Error> {
        try_join_all(self.objects.iter().map(|(id, found)| confirm(id, found.as_deref(), client, caches))).await?;
        try_join_all(self.lists.iter().map(|(id, found)| confirm_list(id, found, client, caches))).await.map(drop)
    }
}

async fn confirm(id: &ObjectId, found: Option<&Object>, client: &Client, caches: &Caches) -> Result<(), Error> {
    let (Some(kind), Some(need)) = (caches.kind(&id.resource), caches.need(&id.resource)) else { return Ok(()) };
    let check = async {
        let live = match writer::fetch(client, &kind, id, found.map_or(&need.paths, |found| &found.kept)).await {
            Err(Error::NotFound(_)) => None,
            live => Some(live?),
        };
        if is_same(found, live.as_ref()) {
            return Ok(());
        } else if !is_same(caches.get(id).as_deref(), live.as_ref()) {
            caches.report_behind(&id.resource);
        }
        Err(Error::Stale(format!("Trimtab's copy of {id} is out of date")))
    };
    unless_confirmed(id, found.map(|found| found.resource_version.clone()), caches, check).await
}

async fn confirm_list(id: &ObjectId, found: &[Arc<Object>], client: &Client, caches: &Caches) -> Result<(), Error> {
    let Some(need) = caches.need(&id.resource) else { return Ok(()) };
    let check = async {
        let keep = found.first().map_or(need.paths, |found| found.kept.clone());
        let listing = Listing { resource: id.resource.clone(), keep, namespace: Some(&id.namespace), labels: None };
        let mut live = Vec::new();
        listing.each(client, |object| live.push(object)).await?;
        live.sort_by(|a, b| a.id.cmp(&b.id));
        let is_live = |cached: &[Arc<Object>]| {
            cached.len() == live.len() && cached.iter().zip(&live).all(|(cached, live)| !cached.differs_from(live))
        };
        if is_live(found) {
            return Ok(());
        } else if !is_live(&caches.in_namespace(&id.resource, &id.namespace)) {
            caches.report_behind(&id.resource);
        }
        Err(Error::Stale(format!("Trimtab's copy of the {} in {} is out of date", id.resource, id.namespace)))
    };
    let versions = Vec::from_iter(found.iter().map(|it| &*it.resource_version)).join(" ");
    unless_confirmed(id, Some(Digest::of(&versions).to_string().into()), caches, check).await
}

/// Runs the check, unless it has just succeeded for this version.
async fn unless_confirmed(
    id: &ObjectId,
    version: Option<CompactString>,
    caches: &Caches,
    check: impl Future<Output = Result<(), Error>>,
) -> Result<(), Error> {
    let (began, version) = (Instant::now(), (id.clone(), version));
    let is_recent = |at: &Instant| at.elapsed() < CONFIRMED_FOR;
    // A decision takes an object of a resource that is not synced for unknown, and so relies on nothing.
    if !caches.is_synced(&id.resource) || caches.confirmed.lock().get(&version).is_some_and(is_recent) {
        return Ok(());
    }
    check.await?;
    let mut confirmed = caches.confirmed.lock();
    confirmed.retain(|_, at| is_recent(at));
    confirmed.insert(version, began);
    Ok(())
}

fn is_same(cached: Option<&Object>, live: Option<&Object>) -> bool {
    let (Some(cached), Some(live)) = (cached, live) else { return cached.is_none() && live.is_none() };
    // A status that is kept whole, as a policy's is, changes too often to be compared.
    if cached.kept.covers(&Paths::of(&["status"])) {
        (&cached.uid, cached.generation, cached.labels()) == (&live.uid, live.generation, live.labels())
    } else {
        !cached.differs_from(live)
    }
}
