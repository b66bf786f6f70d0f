//! Remembers each Placement's decision, and works out the next write that brings the cluster in line with it.
//!
//! A Placement is decided again only when a change affects it. The watch event for our own write, or someone's edit
//! of a page, causes no new decision: the pages are only compared with the existing one.

use std::{collections::HashMap, fmt::Write as _, sync::Arc};

use jiff::Timestamp;
use serde_json::json;
use tracing::{info, warn};

use super::{
    affected::DecidedPlacement,
    api::{self, PlacementStatus},
    decide::{
        self, CycleState, Fleet, FleetChange, HubMode, PlacementConditions, PlacementRules, Replaced, Stages, Step,
        Trigger, Warning,
    },
    hub,
    write::{ScoreNotes, Write},
};
use crate::k8s::{Digest, Object, ObjectId};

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
    /// The annotation that they were compiled from, whose changes do not raise the generation.
    overlap: Option<String>,
    rules: PlacementRules,
    /// Why the Placement must be decided again, or `None` if its decision is up to date.
    trigger: Option<Trigger>,
    /// The triggers of the decisions that failed since the last good one. They still count for the next.
    deferred: Option<Trigger>,
    /// When something that the decision depends on expires, and what that triggers.
    expires: Option<(Timestamp, Trigger)>,
    /// This is `None` before the first decision, and while one of the Placement's sets is invalid.
    conditions: Option<PlacementConditions>,
    is_placed: bool,
    is_overlapping: bool,
    notes: ScoreNotes,
    /// The warnings of the last decision, and those for which no Event has been recorded yet.
    warnings: Vec<Warning>,
    pending_warnings: Vec<Warning>,
    /// The writes that have been made for this decision. Having to make one again means that someone undid it.
    written: Vec<Digest>,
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
                    let PlacementState { ref rules, is_placed, is_overlapping, .. } = *state;
                    let (namespace, fleet) = (&*placement.namespace, &self.fleet);
                    let decided = DecidedPlacement { namespace, rules, is_placed, is_overlapping, fleet };
                    if state.trigger < Some(Trigger::Scores)
                        && let Some(trigger) = decided.trigger(id, &change)
                    {
                        ids.extend(state.trigger.is_none().then(|| placement.clone()));
                        trigger.add_to(&mut state.trigger);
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
        let id = &placement.id;
        let state = self.placements.entry(id.clone()).or_insert_with(|| PlacementState::new(placement));
        state.recompile(placement);
        if let Some((_, trigger)) = state.expires.take_if(|(expires, _)| *expires <= now) {
            trigger.add_to(&mut state.trigger);
        }
        // An overlap begins once the successor is listed, which is certain when every page has been written.
        let pages =
            self.fleet.pages.desired(id).filter(|_| state.is_overlapping && state.is_placed).unwrap_or_default();
        if pages.iter().flat_map(|page| page.leaving.values()).any(|it| *it == Replaced::Waiting)
            && decide::next_step(id, pages, &self.fleet.pages).is_none()
        {
            Trigger::Recheck.add_to(&mut state.trigger);
        }
        let Some(trigger) = state.trigger.take_if(|_| state.pending_page.is_none()) else { return false };
        trigger.add_to(&mut state.deferred);
        let trigger = state.deferred.as_ref().unwrap_or(&Trigger::Recheck);
        let cycle = CycleState::new(id, &self.fleet, now);
        match decide::decide(&state.rules, trigger, &cycle) {
            Ok(decide::Decision { stages, pages, conditions, warnings, misconfiguration }) => {
                if misconfiguration.is_none() {
                    for ((_, cause), clusters) in stages.causes(&cycle.current, &state.rules, &cycle) {
                        info!(object = id.to_string(), clusters = clusters.join(","), cause, "deselected");
                    }
                    state.deferred = None;
                }
                if self.fleet.pages.desired(id) != Some(&pages) || state.conditions.as_ref() != Some(&conditions) {
                    state.written.clear();
                }
                state.is_placed = misconfiguration.is_none() && pages.iter().any(|page| !page.clusters.is_empty());
                state.is_overlapping = pages.iter().any(|page| !page.leaving.is_empty());
                state.notes = ScoreNotes { totals: totals(&stages), warning: stages.warning };
                (state.expires, state.conditions) = (stages.expires, Some(conditions));
                state.set_warnings(warnings);
                self.fleet.pages.set_desired(id, Some(pages));
            }
            Err(why) => {
                (state.is_placed, state.conditions) = (false, None);
                let note = format!("{why}. The decisions stay as they are until it is fixed");
                state.set_warnings(vec![Warning { reason: "InvalidClusterSet", note }]);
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
            let status = conditions.status(pages, state.spec_version.1, &previous, now);
            // If the Placement is about to be decided again, this status is already out of date.
            if status != previous && state.trigger.is_none() {
                return Some(Write::Status(object.clone(), json!(status)));
            }
        }
        (!state.pending_warnings.is_empty()).then(|| Write::Warnings(object.clone(), state.pending_warnings.clone()))
    }

    /// Returns when the Placement must be decided again because a toleration, a score or an overlap expires.
    pub fn expires(&self, placement: &ObjectId) -> Option<Timestamp> {
        self.placements.get(placement)?.expires.as_ref().map(|(time, _)| *time)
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
            Write::Warnings(placement, sent) => {
                let Some(state) = self.placements.get_mut(&placement.id) else { return };
                state.pending_warnings.retain(|it| !sent.contains(it));
            }
            Write::Status(..) | Write::Repair(..) => {}
        }
    }

    /// Records that the API server refused the Placement's write, so no watch event is expected for it.
    pub fn on_write_refused(&mut self, placement: &ObjectId) {
        self.placements.get_mut(placement).into_iter().for_each(|state| state.pending_page = None);
    }

    /// Records that a write has succeeded, and returns whether it had been made for this decision before.
    pub fn on_written(&mut self, placement: &ObjectId, write: Digest) -> bool {
        let Some(PlacementState { written, .. }) = self.placements.get_mut(placement) else { return false };
        let is_repeated = written.contains(&write);
        // Restoring many pages at once counts as one repetition.
        written.retain(|_| !is_repeated);
        written.push(write);
        is_repeated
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
    fn new(placement: &Object) -> Self {
        Self {
            spec_version: (placement.uid.clone(), placement.generation),
            overlap: placement.annotation(api::OVERLAP_ANNOTATION).map(Into::into),
            rules: PlacementRules::compile(placement),
            trigger: Some(Trigger::first(placement)),
            deferred: None,
            expires: None,
            conditions: None,
            is_placed: false,
            is_overlapping: false,
            notes: ScoreNotes::default(),
            warnings: Vec::new(),
            pending_warnings: Vec::new(),
            written: Vec::new(),
            pending_page: None,
        }
    }

    /// Compiles the rules again if the Placement has been edited.
    fn recompile(&mut self, placement: &Object) {
        let spec_version = (placement.uid.clone(), placement.generation);
        let overlap = placement.annotation(api::OVERLAP_ANNOTATION);
        if self.spec_version != spec_version || self.overlap.as_deref() != overlap {
            let trigger = if self.spec_version == spec_version { Trigger::Recheck } else { Trigger::Edit };
            trigger.add_to(&mut self.trigger);
            (self.spec_version, self.overlap) = (spec_version, overlap.map(Into::into));
            self.rules = PlacementRules::compile(placement);
            self.warnings.clear();
            self.written.clear();
        }
    }

    fn set_warnings(&mut self, warnings: Vec<Warning>) {
        let is_due = |it: &&Warning| !self.warnings.contains(it) || self.pending_warnings.contains(it);
        self.pending_warnings = warnings.iter().filter(is_due).cloned().collect();
        self.warnings = warnings;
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
