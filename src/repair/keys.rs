//! Keeps labels, annotations and taints true on existing objects.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use kube::Client;
use parking_lot::RwLock;

use super::{
    fights::Streak,
    reconciler::{Attempt, Echo, Examination, Reconciler},
};
use crate::{
    cluster::{Caches, Change, Digest, Error, Health, Key, Object, ObjectId, ResourceName, Verb, Writer},
    node::Rosters,
    policy::{Category, Edits, Finding, Hold, Holds, Occasion, PolicyId, RECORD, log_changes, patch},
    rulebook::Rulebook,
};

/// Whatever refused a value, such as a validating webhook, may change its mind.
const REFUSAL_MEMORY: Duration = Duration::from_secs(300);

pub struct Keys {
    writer: Writer,
    caches: Arc<Caches>,
    /// Admission reads them too.
    rosters: Arc<RwLock<Rosters>>,
    memories: HashMap<ObjectId, Memory>,
}

/// What the last minutes' writes to one object have taught.
#[derive(Default)]
struct Memory {
    uid: Arc<str>,
    /// A list, because a sweep leaves one for each object, and a map would take ten times as much.
    streaks: Vec<KeyStreak>,
    refusals: Option<Refusals>,
}

struct KeyStreak {
    key: Key,
    streak: Streak,
    author: Option<PolicyId>,
}

struct Refusals {
    holds: Holds,
    until: Instant,
}

pub struct Write {
    object: Arc<Object>,
    /// With none, only a repair's entry in `managedFields` is left to remove.
    edits: Edits,
    authors: BTreeMap<Key, PolicyId>,
    reasons: Vec<Finding>,
}

pub enum Lesson {
    Written(Write),
    Refused(Arc<Object>, Holds),
}

impl Keys {
    pub fn new(client: Client, caches: &Arc<Caches>, rosters: &Arc<RwLock<Rosters>>) -> Self {
        Self {
            writer: Writer::for_repairs(client),
            caches: caches.clone(),
            rosters: rosters.clone(),
            memories: HashMap::new(),
        }
    }

    fn pods_of(&self, controller: &str) -> Vec<ObjectId> {
        let below = |resource: &str, uid: &str| self.caches.controlled_by(&resource.into(), uid);
        let through_replica_sets = below(ResourceName::REPLICA_SETS, controller).into_iter().map(|set| set.uid.clone());
        let controllers = through_replica_sets.chain([controller.into()]);
        controllers.flat_map(|uid| below(ResourceName::PODS, &uid)).map(|pod| pod.id.clone()).collect()
    }

    /// The objects of `resource` whose decisions read the changed object.
    fn readers(&self, resource: &ResourceName, changed: &ObjectId, previous: Option<&Arc<Object>>) -> Vec<ObjectId> {
        let current = self.caches.get(changed);
        let versions = previous.into_iter().chain(&current);
        match changed.resource.as_str() {
            ResourceName::NAMESPACES => self.caches.ids_in(resource, &changed.name),
            ResourceName::NODE_FACTS => vec![changed.beside(ResourceName::NODES, &changed.name)],
            ResourceName::BUDGETS => {
                versions.filter_map(|budget| budget.controller()).flat_map(|owner| self.pods_of(&owner.uid)).collect()
            }
            _ => current.iter().flat_map(|controller| self.pods_of(&controller.uid)).collect(),
        }
    }

    /// A decision on half of the facts would be followed by a second write.
    fn is_ready_for(&self, resource: &ResourceName, rulebook: &Rulebook) -> bool {
        rulebook.coverage.keyed.get(resource).is_some_and(|reads| {
            self.caches.health(resource) == Health::Synced
                && reads.iter().all(|other| self.caches.health(other) != Health::Syncing)
        })
    }

    fn draw_up_rosters(&self, rulebook: &Rulebook) {
        let rosters = rulebook.rosters(&*self.caches, Timestamp::now());
        *self.rosters.write() = rosters;
    }

    /// The other Nodes whose seats move with this change.
    fn reseated_by(&self, change: &Change, rulebook: &Rulebook) -> Vec<ObjectId> {
        match change {
            Change::Resource { resource, .. } if *resource == ResourceName::NODES => self.draw_up_rosters(rulebook),
            Change::Object { id, visible: true, .. } if id.resource == ResourceName::NODES => {
                let node = self.caches.get(id);
                let subject = node.as_ref().map(|node| rulebook.subject(node, Timestamp::now(), |_| None));
                let moved = self.rosters.write().update(&id.name, subject.as_ref());
                return moved.iter().map(|name| id.beside(ResourceName::NODES, name)).collect();
            }
            _ => {}
        }
        Vec::new()
    }
}

impl Memory {
    fn holds(&self, now: Instant) -> Holds {
        let paused = self.streaks.iter().filter(|it| it.streak.paused_until(now).is_some());
        let refused = self.refusals.iter().filter(|it| it.until > now).flat_map(|it| it.holds.clone());
        paused.map(|it| (it.key.clone(), Hold::Contested)).chain(refused).collect()
    }

    fn fights(&self, now: Instant) -> impl Iterator<Item = Finding> {
        self.streaks.iter().filter_map(move |KeyStreak { key, streak, author }| {
            streak.reported_until(now)?;
            Some(Finding::new(author.as_ref()?, Category::Contested, Hold::contested_message(key)))
        })
    }

    fn next_change(&self, now: Instant) -> Option<Instant> {
        let streaks =
            self.streaks.iter().filter_map(|it| it.streak.paused_until(now).or(it.streak.reported_until(now)));
        streaks.chain(self.refusals.iter().map(|it| it.until).filter(|until| *until > now)).min()
    }
}

impl Reconciler for Keys {
    const NAME: &'static str = "keys";
    type Write = Write;
    type Lesson = Lesson;

    fn revise(&mut self, rulebook: &Rulebook) -> Vec<ObjectId> {
        self.memories.values_mut().for_each(|memory| memory.refusals = None);
        self.draw_up_rosters(rulebook);
        rulebook.coverage.keyed.keys().flat_map(|resource| self.caches.ids(resource)).collect()
    }

    fn absorb(&mut self, change: &Change, rulebook: &Rulebook) -> Vec<ObjectId> {
        let mut ids = self.reseated_by(change, rulebook);
        for (keyed, reads) in &rulebook.coverage.keyed {
            match change {
                Change::Resource { resource, .. } if resource == keyed || reads.contains(resource) => {
                    ids.extend(self.caches.ids(keyed));
                }
                Change::Resource { .. } => {}
                Change::Object { id, previous, visible, .. } => {
                    ids.extend((id.resource == *keyed).then(|| id.clone()));
                    if *visible && reads.contains(&id.resource) {
                        ids.extend(self.readers(keyed, id, previous.as_ref()));
                    }
                }
            }
        }
        ids
    }

    fn examine(&mut self, id: &ObjectId, rulebook: &Rulebook) -> Examination<Write> {
        let Some(object) = self.caches.get(id).filter(|_| self.is_ready_for(&id.resource, rulebook)) else {
            return Examination::default();
        };
        let (now, nothing) = (Instant::now(), Memory::default());
        let memory = self.memories.get(id).filter(|memory| memory.uid == object.uid).unwrap_or(&nothing);
        let holds = memory.holds(now);
        let subject = rulebook.subject_among(&object, &*self.caches, &self.rosters.read(), Timestamp::now());
        let mut decision = rulebook.decide(&subject, Occasion::Repair { holds: &holds });
        if decision.authors.is_empty() && holds.contains_key(&Key::annotation(RECORD)) {
            decision.edits.clear();
        }
        let is_in_force =
            |finding: &&Finding| rulebook.policies.head(&finding.policy).is_none_or(|head| head.is_active());
        let must_write = !decision.edits.is_empty() || object.managers.repair_entry.is_some() && !object.deleting;
        let write = (must_write && !self.caches.is_denied(&id.resource, Verb::Patch)).then(|| {
            let pending = decision.findings.iter().filter(|finding| finding.category == Category::Pending);
            let reasons = pending.filter(is_in_force).cloned().collect();
            Write { object, edits: decision.edits, authors: decision.authors, reasons }
        });
        decision.findings.extend(memory.fights(now));
        Examination { findings: decision.findings, write, again: memory.next_change(now) }
    }

    fn start(&mut self, write: Write) -> BoxFuture<'static, Attempt<Lesson>> {
        let (writer, caches) = (self.writer.clone(), self.caches.clone());
        async move {
            let attempt = write.perform(&writer).await;
            if let (Err(Error::Forbidden(_)), Some(Echo::Replaced(id, _))) = (&attempt.result, &attempt.echo) {
                caches.review_access(&id.resource);
            }
            attempt
        }
        .boxed()
    }

    fn learn(&mut self, id: &ObjectId, lesson: Lesson) {
        let now = Instant::now();
        let (Lesson::Written(Write { object, .. }) | Lesson::Refused(object, _)) = &lesson;
        let memory = self.memories.entry(id.clone()).or_default();
        if memory.uid != object.uid {
            *memory = Memory { uid: object.uid.clone(), ..Memory::default() };
        }
        match lesson {
            Lesson::Refused(_, mut holds) => {
                holds.extend(
                    memory.holds(now).into_iter().filter(|(key, _)| !holds.contains_key(key)).collect::<Holds>(),
                );
                holds.retain(|_, hold| *hold != Hold::Contested);
                memory.refusals = Some(Refusals { holds, until: now + REFUSAL_MEMORY });
            }
            Lesson::Written(Write { edits, authors, .. }) => {
                // The record changes with every key, so it counts only when it is all that changed.
                for (key, value) in edits.into_iter().filter(|(key, _)| authors.is_empty() || authors.contains_key(key))
                {
                    let what = Some(Digest::of(&format!("{value:?}")));
                    // An even delay changes with every join, which is no sign of a loop.
                    let goes_on = |streak: &&Streak| streak.what == what || !self.rosters.read().staggers(&key);
                    let before = memory.streaks.extract_if(.., |it| it.key == key).next().map(|it| it.streak);
                    let (streak, author) =
                        (Streak::after(before.as_ref().filter(goes_on), what, now), authors.get(&key).cloned());
                    memory.streaks.reserve_exact(1);
                    memory.streaks.push(KeyStreak { key, streak, author });
                }
            }
        }
    }

    fn tidy(&mut self, now: Instant) {
        self.memories.retain(|_, memory| {
            memory.streaks.retain(|it| !it.streak.is_over(now));
            !memory.streaks.is_empty() || memory.next_change(now).is_some()
        });
        self.memories.shrink_to_fit();
    }
}

impl Write {
    async fn perform(self, writer: &Writer) -> Attempt<Lesson> {
        let mut latest = self.object.clone();
        let mut lesson = None;
        if !self.edits.is_empty() {
            match writer.patch(&latest, patch::guarded(&latest, &self.edits)).await {
                Ok(patched) => latest = Arc::new(patched),
                Err(error) => {
                    if matches!(error, Error::Refused(_)) {
                        lesson = Some(Lesson::Refused(latest.clone(), self.find_refused(writer).await));
                    }
                    return Attempt {
                        result: Err(error),
                        echo: Some(Echo::Replaced(latest.id.clone(), Some(latest))),
                        lesson,
                    };
                }
            }
            log_changes("changed", &latest.id, &self.reasons);
            lesson = Some(Lesson::Written(self));
        }
        let released = match patch::drop_repair_entry(&latest) {
            Some(release) => writer.patch(&latest, release).await.map(|released| released.resource_version),
            None => Ok(latest.resource_version.clone()),
        };
        let echo = match (&released, &lesson) {
            (Ok(version), _) => Echo::Version(latest.id.resource.clone(), version.to_string()),
            (Err(_), Some(_)) => Echo::Version(latest.id.resource.clone(), latest.resource_version.to_string()),
            (Err(_), None) => Echo::Replaced(latest.id.clone(), Some(latest)),
        };
        Attempt { result: released.map(drop), echo: Some(echo), lesson }
    }

    /// Tries each key alone in a dry run, so that a refused value costs only its own key.
    async fn find_refused(&self, writer: &Writer) -> Holds {
        let mut holds = Holds::new();
        for (key, value) in self.edits.iter().filter(|(key, _)| self.authors.contains_key(key)) {
            let alone = patch::guarded(&self.object, &Edits::from([(key.clone(), value.clone())]));
            if let Err(Error::Refused(cause)) = writer.dry_run().patch(&self.object, alone).await {
                holds.insert(key.clone(), Hold::Refused { value: value.as_deref().map(Digest::of), cause });
            }
        }
        holds
    }
}
