//! Remembers how the recent writes to one object went: which keys someone keeps reverting, and what stood in the way.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    decision::Decision,
    phase::{Hold, Holds},
};
use crate::{
    controller::Contention,
    k8s::{Digest, Edits, Key, Object},
    policy::{Category, Cause, Finding, PolicyId},
};

/// What stood in the way of a write may have changed, so the write is tried again, at these intervals.
const FIRST_RETRY: Duration = Duration::from_secs(5);
const LAST_RETRY: Duration = Duration::from_secs(300);

/// Why a write was not made.
pub enum Obstacle {
    /// The API server refuses these keys, and accepts the others.
    RefusedKeys(Holds),
    /// The API server refuses the write whichever keys it sets. `key` is the record, if that is what it refuses.
    RefusedWrite {
        cause: String,
        key: Option<Key>,
    },
    RestartsPods,
}

#[derive(Default)]
pub struct WriteHistory {
    pub uid: Arc<str>,
    /// This is a list because a resync can leave a history for every object, and a map takes ten times the memory.
    contentions: Vec<KeyContention>,
    blocked: Option<Box<Blocked>>,
}

struct KeyContention {
    key: Key,
    contention: Contention,
    author: Option<PolicyId>,
    /// A digest of what the decision on the last write read besides the object.
    inputs: Digest,
}

/// The obstacles stay on record while the write is tried again, so that no status flaps.
struct Blocked {
    keys: Holds,
    /// The write with these edits was not made at all.
    whole: Option<(Digest, Obstacle)>,
    /// The object's generation at that time. An owner's edit often ends an obstacle.
    generation: i64,
    interval: Duration,
    retry_at: Instant,
}

fn digest(what: impl std::fmt::Debug) -> Digest {
    Digest::of(&format!("{what:?}"))
}

impl WriteHistory {
    pub fn new(object: &Object) -> Self {
        Self { uid: object.uid.clone(), ..Self::default() }
    }

    /// Returns the holds on the keys that someone keeps reverting.
    pub fn pauses(&self, now: Instant) -> Holds {
        let paused = self.contentions.iter().filter(|it| it.contention.paused_until(now).is_some());
        paused.map(|it| (it.key.clone(), Hold::Contested)).collect()
    }

    pub fn holds(&self, now: Instant) -> Holds {
        self.pauses(now).into_iter().chain(self.blocked.iter().flat_map(|it| it.keys.clone())).collect()
    }

    /// If a write of these edits is held as a whole, this returns the cause, a message, and the key that is refused.
    pub fn held(&self, edits: &Edits) -> Option<(Cause, String, Option<&Key>)> {
        match &self.blocked.as_ref()?.whole.as_ref().filter(|(held, _)| *held == digest(edits))?.1 {
            Obstacle::RefusedWrite { cause, key } => {
                Some((Cause::Refused, format!("the API server refuses it: {cause}"), key.as_ref()))
            }
            Obstacle::RestartsPods => Some((Cause::PodTemplate, Cause::RESTARTS_PODS.into(), None)),
            Obstacle::RefusedKeys(_) => None,
        }
    }

    pub fn is_retry_due(&self, object: &Object, now: Instant) -> bool {
        self.blocked.as_ref().is_some_and(|it| it.retry_at <= now || it.generation != object.generation)
    }

    pub fn retry_now(&mut self, now: Instant) {
        self.blocked.iter_mut().for_each(|it| (it.retry_at, it.interval) = (now, Duration::ZERO));
    }

    pub fn unblock(&mut self) {
        self.blocked = None;
    }

    /// Records the obstacle that stopped a write. A retry includes the keys that were refused before, so its result
    /// replaces their holds.
    pub fn block(&mut self, object: &Object, edits: &Edits, obstacle: Obstacle, is_a_retry: bool, now: Instant) {
        let (mut keys, interval) = self.blocked.take().map(|it| (it.keys, it.interval)).unwrap_or_default();
        if is_a_retry {
            keys.clear();
        }
        let whole = match obstacle {
            Obstacle::RefusedKeys(refused) => {
                keys.extend(refused);
                None
            }
            obstacle => Some((digest(edits), obstacle)),
        };
        let interval = (3 * interval).clamp(FIRST_RETRY, LAST_RETRY);
        let (generation, retry_at) = (object.generation, now + interval);
        self.blocked = Some(Box::new(Blocked { keys, whole, generation, interval, retry_at }));
    }

    /// Counts a write of one key. It is part of a fight only if someone has undone the last one, or if the value keeps
    /// changing although the inputs do not.
    pub fn count(&mut self, object: &Object, edit: KeyEdit, now: Instant) {
        let KeyEdit { key, value, author, inputs, is_volatile } = edit;
        let written = Some(digest(value.as_deref()));
        let before = self.contentions.extract_if(.., |it| it.key == key).next().filter(|before| {
            let is_undone = before.contention.written != Some(digest(object.get(&key)));
            (is_undone || before.inputs == inputs) && (before.contention.written == written || !is_volatile)
        });
        let contention = Contention::after(before.as_ref().map(|it| &it.contention), written, now);
        self.contentions.reserve_exact(1);
        self.contentions.push(KeyContention { key, contention, author, inputs });
    }

    /// Forgets the writes that the policies themselves have moved on from, as when admission has set the key again.
    pub fn forget_superseded(&mut self, object: &Object, decision: &Decision) {
        self.contentions.retain(|KeyContention { key, contention, author, .. }| {
            author.is_none()
                || contention.written == Some(digest(object.get(key)))
                || decision.findings.iter().any(|finding| finding.key.as_ref() == Some(key))
        });
    }

    pub fn contested(&self, now: Instant) -> impl Iterator<Item = Finding> {
        self.contentions.iter().filter_map(move |KeyContention { key, contention, author, .. }| {
            contention.reported_until(now)?;
            Some(Finding::new(author.as_ref()?, Category::Contested, Hold::contested_message(key)).about(key))
        })
    }

    /// Returns the next time at which a hold or a finding expires.
    pub fn next_change(&self, now: Instant) -> Option<Instant> {
        let contentions = self.contentions.iter().map(|it| &it.contention);
        let expiries = contentions.filter_map(|it| it.paused_until(now).or(it.reported_until(now)));
        expiries.chain(self.blocked.iter().map(|it| it.retry_at).filter(|at| *at > now)).min()
    }

    /// Forgets what is too old to matter, and returns false if nothing is left.
    pub fn expire(&mut self, now: Instant) -> bool {
        self.contentions.retain(|it| !it.contention.is_over(now));
        !self.contentions.is_empty() || self.blocked.is_some()
    }
}

/// One key of a patch that has been made.
pub struct KeyEdit {
    pub key: Key,
    pub value: Option<String>,
    pub author: Option<PolicyId>,
    pub inputs: Digest,
    /// Whether the key's value changes often by design.
    pub is_volatile: bool,
}
