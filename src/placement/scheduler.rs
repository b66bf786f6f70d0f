//! Remembers each Placement's decision, and works out the next write that brings it about.
//!
//! A Placement is decided anew only when something wakes it. The echo of a write, or someone's edit
//! of a page, leads back to the decision that stands.

use std::{collections::HashMap, fmt::Write as _, sync::Arc};

use jiff::Timestamp;
use serde::de::IgnoredAny;
use tracing::warn;

use super::{
    Setting,
    api::{self, PlacementStatus},
    decide::{self, Fleet, News, Rules, Stages, Step, Trigger, Verdict},
    hub,
    wake::Sleeper,
    write::{Remarks, Write},
};
use crate::cluster::{Object, ObjectId};

/// Where OCM cuts the list of totals, to fit in an Event.
const LONGEST_TOTALS: usize = 1000;

pub struct Scheduler {
    fleet: Fleet,
    entries: HashMap<ObjectId, Entry>,
}

struct Entry {
    /// The uid and generation that `rules` come from.
    source: (Arc<str>, i64),
    rules: Rules,
    /// Why it is to be decided again.
    due: Option<Trigger>,
    expires: Option<Timestamp>,
    /// `None` while it cannot be decided.
    verdict: Option<Verdict>,
    is_placed: bool,
    remarks: Remarks,
    /// Warning Events to record, each as its reason and its note.
    to_tell: Vec<(&'static str, String)>,
    /// The page that was last written, until the watch brings its next version. Going by an older
    /// one is safe only for the decision that the write was made for, so that one stands till then.
    unseen: Option<ObjectId>,
}

impl Scheduler {
    pub fn new(setting: Setting) -> Self {
        Self { fleet: Fleet::new(setting), entries: HashMap::new() }
    }

    /// Takes in an object's new version, or its deletion, and returns what to examine.
    pub fn absorb(&mut self, id: &ObjectId, object: Option<Arc<Object>>) -> Vec<ObjectId> {
        if id.resource == api::PLACEMENTS {
            return vec![id.clone()];
        }
        let news = self.fleet.update(id, object).unwrap_or_else(|error| {
            warn!(object = id.to_string(), %error, "cannot read this object; going by its last version");
            News::Nothing
        });
        let mut ids = hub::concerned(id, &news, &self.fleet);
        match news {
            News::Nothing => {}
            News::Page(placements) => {
                for placement in &placements {
                    self.entries.get_mut(placement).map(|entry| entry.unseen.take_if(|page| page == id));
                }
                ids.extend(placements);
            }
            news => {
                for (placement, entry) in &mut self.entries {
                    let Entry { rules, is_placed, .. } = &*entry;
                    let sleeper =
                        Sleeper { namespace: &placement.namespace, rules, is_placed: *is_placed, fleet: &self.fleet };
                    if entry.due != Some(Trigger::Change) && sleeper.is_woken_by(id, &news) {
                        entry.due = Some(Trigger::Change);
                        ids.push(placement.clone());
                    }
                }
                // Balance depends on who goes first, so that must not depend on a hash.
                ids.sort_unstable();
            }
        }
        ids
    }

    /// Decides the Placement if that is due, and says whether it did.
    pub fn decide(&mut self, placement: &Object, now: Timestamp) -> bool {
        let (id, source) = (&placement.id, (placement.uid.clone(), placement.generation));
        let entry = self.entries.entry(id.clone()).or_insert_with(|| Entry::new(placement, Trigger::FirstSight));
        if entry.source != source {
            *entry = Entry {
                unseen: entry.unseen.take(),
                verdict: entry.verdict.take(),
                ..Entry::new(placement, Trigger::Change)
            };
        }
        if entry.expires.take_if(|expires| *expires <= now).is_some() {
            entry.due = Some(Trigger::Change);
        }
        let Some(trigger) = entry.due.take_if(|_| entry.unseen.is_none()) else { return false };
        match decide::decide(id, &entry.rules, &self.fleet, trigger, now) {
            Ok(decide::Decision { stages, pages, verdict, .. }) => {
                entry.is_placed = !verdict.misconfigured.holds && pages.iter().any(|page| !page.clusters.is_empty());
                entry.remarks = Remarks { totals: totals(&stages), warning: stages.warning };
                (entry.expires, entry.verdict) = (stages.expires, Some(verdict));
                self.fleet.records.intend(id, Some(pages));
            }
            Err(why) => {
                (entry.is_placed, entry.verdict) = (false, None);
                let notice = ("InvalidClusterSet", format!("{why}. The decisions stay as they are until it is mended"));
                entry.to_tell.retain(|waiting| *waiting != notice);
                entry.to_tell.push(notice);
            }
        }
        true
    }

    /// The next write to an object of any of the resources, or to a Placement's pages.
    pub fn next_write(&mut self, object: &Arc<Object>, now: Timestamp) -> Option<Write> {
        if object.id.resource != api::PLACEMENTS {
            return hub::duty(object, &self.fleet, now);
        }
        let (entry, records) = (self.entries.get_mut(&object.id)?, &self.fleet.records);
        if let Some((verdict, pages)) = entry.verdict.as_ref().zip(records.intent(&object.id)) {
            if let Some(step) = decide::next_step(&object.id, pages, records) {
                return Some(Write::Page { placement: object.clone(), step, remarks: entry.remarks.clone() });
            }
            entry.remarks = Remarks::default();
            let (IgnoredAny, previous): (_, PlacementStatus) = api::read(object).unwrap_or_default();
            let status = verdict.status(pages, &previous, now);
            // With a decision due, this one's status would be old news.
            if status != previous && entry.due.is_none() {
                return Some(Write::status(object, &status));
            }
        }
        (!entry.to_tell.is_empty()).then(|| Write::Tell(object.clone(), entry.to_tell.clone()))
    }

    /// When a toleration or a score expires.
    pub fn expires(&self, placement: &ObjectId) -> Option<Timestamp> {
        self.entries.get(placement)?.expires
    }

    /// The page whose write has not come back yet, and the version that it was made on.
    pub fn unseen(&self, placement: &ObjectId) -> Option<(&ObjectId, Option<&Arc<Object>>)> {
        let page = self.entries.get(placement)?.unseen.as_ref()?;
        Some((page, self.fleet.records.get(page).map(|stored| &stored.object)))
    }

    pub fn sending(&mut self, write: &Write) {
        match write {
            Write::Page { placement, step, .. } => {
                let Some(entry) = self.entries.get_mut(&placement.id) else { return };
                entry.unseen = Some(write.target().0);
                entry.remarks.totals.take_if(|_| matches!(step, Step::Fill(..)));
            }
            Write::Tell(placement, _) => {
                self.entries.get_mut(&placement.id).into_iter().for_each(|it| it.to_tell.clear())
            }
            Write::Status(..) | Write::Repair(..) => {}
        }
    }

    /// The write for this Placement is known not to have happened.
    pub fn refused(&mut self, placement: &ObjectId) {
        self.entries.get_mut(placement).into_iter().for_each(|entry| entry.unseen = None);
    }

    pub fn forget(&mut self, placement: &ObjectId) {
        if self.entries.remove(placement).is_some() {
            self.fleet.records.intend(placement, None);
        }
    }

    /// Another replica decides from here on.
    pub fn forget_all(&mut self) {
        std::mem::take(&mut self.entries).keys().for_each(|placement| self.fleet.records.intend(placement, None));
    }
}

impl Entry {
    fn new(placement: &Object, trigger: Trigger) -> Self {
        let rules = Rules::compile(placement);
        let ignored = Some(rules.ignored.join(", ")).filter(|fields| !fields.is_empty());
        Self {
            source: (placement.uid.clone(), placement.generation),
            to_tell: Vec::from_iter(
                ignored.map(|fields| ("FieldIgnored", format!("Set, and without effect: {fields}"))),
            ),
            rules,
            due: Some(trigger),
            expires: None,
            verdict: None,
            is_placed: false,
            remarks: Remarks::default(),
            unseen: None,
        }
    }
}

fn totals(stages: &Stages) -> Option<Arc<str>> {
    let mut note = String::new();
    for (cluster, total) in stages.feasible.iter().zip(&stages.totals) {
        let fitting = note.len();
        let _ = write!(note, "{}:{total} ", cluster.name());
        if note.len() > LONGEST_TOTALS {
            note.replace_range(fitting.., "......");
            break;
        }
    }
    (!note.is_empty()).then(|| note.into())
}
