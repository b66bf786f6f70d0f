//! Remembers each Placement's decision, and works out the next write that brings the cluster in line with it.
//!
//! A Placement is decided again only when a change affects it. The watch event for our own write, or someone's edit
//! of a page, causes no new decision: the pages are only compared with the existing one.

use std::{collections::HashMap, fmt::Write as _, sync::Arc};

use jiff::Timestamp;
use serde_json::json;
use tracing::warn;

use super::{
    affected::DecidedPlacement,
    api::{self, PlacementStatus},
    decide::{self, Fleet, FleetChange, HubMode, PlacementConditions, PlacementRules, Stages, Step, Trigger},
    hub,
    write::{ScoreNotes, Write},
};
use crate::k8s::{Object, ObjectId};

/// The length at which OCM cuts off the list of total scores, so that it fits in an Event.
const MAX_TOTALS_BYTES: usize = 1000;

/// The state of scheduling. It takes in watch events and returns writes as data, and has no client or clock.
pub struct Scheduler {
    fleet: Fleet,
    placements: HashMap<ObjectId, PlacementState>,
}

/// What the scheduler remembers about one Placement.
struct PlacementState {
    /// The uid and generation of the Placement that `rules` were compiled from.
    spec_version: (Arc<str>, i64),
    rules: PlacementRules,
    /// Why the Placement must be decided again, or `None` if its decision is up to date.
    trigger: Option<Trigger>,
    /// When a toleration or a score that the decision depends on expires.
    expires: Option<Timestamp>,
    /// This is `None` before the first decision, and while one of the Placement's sets is invalid.
    conditions: Option<PlacementConditions>,
    is_placed: bool,
    notes: ScoreNotes,
    /// The Warning Events that are still to be recorded, each as its reason and its note.
    pending_warnings: Vec<(&'static str, String)>,
    /// The page that was last written, until the watch delivers its next version. The cached version is out of date
    /// until then, and is safe to use only for the decision that the write was made for. The Placement is therefore
    /// not decided again while this is set.
    pending_page: Option<ObjectId>,
}

impl Scheduler {
    pub fn new(mode: HubMode) -> Self {
        Self { fleet: Fleet::new(mode), placements: HashMap::new() }
    }

    /// Takes in an object's new version, or its deletion, and returns the objects to reconcile.
    pub fn handle_event(&mut self, id: &ObjectId, object: Option<Arc<Object>>) -> Vec<ObjectId> {
        if id.resource == api::PLACEMENTS {
            return vec![id.clone()];
        }
        let change = self.fleet.update(id, object).unwrap_or_else(|error| {
            warn!(object = id.to_string(), %error, "cannot read this object; going by its last version");
            FleetChange::Nothing
        });
        let mut ids = hub::affected_objects(id, &change, &self.fleet);
        match change {
            FleetChange::Nothing => {}
            FleetChange::Page(placements) => {
                for placement in &placements {
                    self.placements.get_mut(placement).map(|state| state.pending_page.take_if(|page| page == id));
                }
                ids.extend(placements);
            }
            change => {
                for (placement, state) in &mut self.placements {
                    let (rules, is_placed, fleet) = (&state.rules, state.is_placed, &self.fleet);
                    let decided = DecidedPlacement { namespace: &placement.namespace, rules, is_placed, fleet };
                    if state.trigger != Some(Trigger::Change) && decided.is_affected_by(id, &change) {
                        state.trigger = Some(Trigger::Change);
                        ids.push(placement.clone());
                    }
                }
                // Balance scores depend on the order of decisions, so that order must not come from a hash map.
                ids.sort_unstable();
            }
        }
        ids
    }

    /// Decides the Placement if its decision is out of date, and returns whether it did.
    pub fn decide(&mut self, placement: &Object, now: Timestamp) -> bool {
        let (id, spec_version) = (&placement.id, (placement.uid.clone(), placement.generation));
        let state =
            self.placements.entry(id.clone()).or_insert_with(|| PlacementState::new(placement, Trigger::Initial));
        if state.spec_version != spec_version {
            *state = PlacementState {
                pending_page: state.pending_page.take(),
                conditions: state.conditions.take(),
                ..PlacementState::new(placement, Trigger::Change)
            };
        }
        if state.expires.take_if(|expires| *expires <= now).is_some() {
            state.trigger = Some(Trigger::Change);
        }
        let Some(trigger) = state.trigger.take_if(|_| state.pending_page.is_none()) else { return false };
        match decide::decide(id, &state.rules, &self.fleet, trigger, now) {
            Ok(decide::Decision { stages, pages, conditions, .. }) => {
                state.is_placed = !conditions.misconfigured.holds && pages.iter().any(|page| !page.clusters.is_empty());
                state.notes = ScoreNotes { totals: totals(&stages), warning: stages.warning };
                (state.expires, state.conditions) = (stages.expires, Some(conditions));
                self.fleet.pages.set_desired(id, Some(pages));
            }
            Err(why) => {
                (state.is_placed, state.conditions) = (false, None);
                let event = ("InvalidClusterSet", format!("{why}. The decisions stay as they are until it is fixed"));
                state.pending_warnings.retain(|waiting| *waiting != event);
                state.pending_warnings.push(event);
            }
        }
        true
    }

    /// Returns the next write that the object needs. For a Placement, the pages come first, then the status, then
    /// the Events.
    pub fn next_write(&mut self, object: &Arc<Object>, now: Timestamp) -> Option<Write> {
        if object.id.resource != api::PLACEMENTS {
            return hub::next_write(object, &self.fleet, now);
        }
        let (state, store) = (self.placements.get_mut(&object.id)?, &self.fleet.pages);
        if let Some((conditions, pages)) = state.conditions.as_ref().zip(store.desired(&object.id)) {
            if let Some(step) = decide::next_step(&object.id, pages, store) {
                return Some(Write::Page { placement: object.clone(), step, notes: state.notes.clone() });
            }
            state.notes = ScoreNotes::default();
            let previous: PlacementStatus = api::status(object).unwrap_or_default();
            let status = conditions.status(pages, &previous, now);
            // If the Placement is about to be decided again, this status is already out of date.
            if status != previous && state.trigger.is_none() {
                return Some(Write::Status(object.clone(), json!(status)));
            }
        }
        (!state.pending_warnings.is_empty()).then(|| Write::Warnings(object.clone(), state.pending_warnings.clone()))
    }

    /// Returns when the Placement must be decided again because a toleration or a score expires.
    pub fn expires(&self, placement: &ObjectId) -> Option<Timestamp> {
        self.placements.get(placement)?.expires
    }

    /// Returns the page for which the watch event of our write is still expected, with its cached version.
    pub fn pending_page(&self, placement: &ObjectId) -> Option<(&ObjectId, Option<&Arc<Object>>)> {
        let page = self.placements.get(placement)?.pending_page.as_ref()?;
        Some((page, self.fleet.pages.get(page).map(|stored| &stored.object)))
    }

    /// Records that a write from [`Self::next_write`] is being sent.
    pub fn on_write_started(&mut self, write: &Write) {
        match write {
            Write::Page { placement, step, .. } => {
                let Some(state) = self.placements.get_mut(&placement.id) else { return };
                state.pending_page = Some(write.target().0);
                state.notes.totals.take_if(|_| matches!(step, Step::SetClusters(..)));
            }
            Write::Warnings(placement, _) => {
                self.placements.get_mut(&placement.id).into_iter().for_each(|it| it.pending_warnings.clear())
            }
            Write::Status(..) | Write::Repair(..) => {}
        }
    }

    /// Records that the API server refused the Placement's write, so no watch event is expected for it.
    pub fn on_write_refused(&mut self, placement: &ObjectId) {
        self.placements.get_mut(placement).into_iter().for_each(|state| state.pending_page = None);
    }

    pub fn forget(&mut self, placement: &ObjectId) {
        if self.placements.remove(placement).is_some() {
            self.fleet.pages.set_desired(placement, None);
        }
    }

    /// Drops every decision. This is for a change of leadership, since another replica may decide differently.
    pub fn forget_all(&mut self) {
        std::mem::take(&mut self.placements).keys().for_each(|placement| self.fleet.pages.set_desired(placement, None));
    }
}

impl PlacementState {
    fn new(placement: &Object, trigger: Trigger) -> Self {
        let rules = PlacementRules::compile(placement);
        let warning = ("FieldIgnored", format!("Set, and without effect: {}", rules.ignored.join(", ")));
        Self {
            spec_version: (placement.uid.clone(), placement.generation),
            pending_warnings: if rules.ignored.is_empty() { Vec::new() } else { vec![warning] },
            rules,
            trigger: Some(trigger),
            expires: None,
            conditions: None,
            is_placed: false,
            notes: ScoreNotes::default(),
            pending_page: None,
        }
    }
}

/// Formats each cluster's total score for the ScoreUpdate Event, as OCM does.
fn totals(stages: &Stages) -> Option<Arc<str>> {
    let mut note = String::new();
    for (cluster, total) in stages.feasible.iter().zip(&stages.totals) {
        let fitting = note.len();
        let _ = write!(note, "{}:{total} ", cluster.name());
        if note.len() > MAX_TOTALS_BYTES {
            note.replace_range(fitting.., "......");
            break;
        }
    }
    (!note.is_empty()).then(|| note.into())
}
