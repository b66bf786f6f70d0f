//! Runs the planners and collects their results in a [`Plan`]. Its JSON is a public format, which `docs/plan.md`
//! describes.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::bail;
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::{
    entry::{Action, Entry, Note, Topic},
    input::{Focus, PlanInput},
    planner::{PlanSection, Planner, SectionCounts},
    progress::with_progress,
    simulation::{PlannedWrite, Simulation},
};
use crate::{
    k8s::{Object, misspelling},
    policy::{PolicyId, State},
};

/// One change can cause another, as when a label makes a BudgetPolicy match. If there are still changes after this
/// many passes, the policies are taken to be undoing each other.
const MAX_PASSES: usize = 32;

#[derive(Debug, Serialize)]
pub struct Plan {
    pub(super) summary: Summary,
    policies: Vec<PolicyState>,
    pub(super) objects: Vec<Entry>,
    #[serde(flatten, serialize_with = "by_name")]
    pub(super) sections: Vec<Box<dyn PlanSection>>,
    pub(super) warnings: Vec<String>,
    #[serde(skip)]
    pub(super) writes: Vec<PlannedWrite>,
    /// The policies that have `allowDisruption`.
    #[serde(skip)]
    pub(super) disruptive: Vec<PolicyId>,
    #[serde(skip)]
    pub(super) previewed: Option<BTreeSet<PolicyId>>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Summary {
    pub objects: usize,
    pub changed_objects: usize,
    pub set: usize,
    pub change: usize,
    pub withdraw: usize,
    /// The number of keys that keep their value and change their owner.
    pub hand_over: usize,
    pub problems: usize,
    /// The number of writes that `--verify` has tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verified: Option<usize>,
    #[serde(flatten, serialize_with = "counts_by_name")]
    pub sections: Vec<SectionCounts>,
}

#[derive(Debug, Serialize)]
struct PolicyState {
    policy: PolicyId,
    state: &'static str,
}

fn by_name<S: Serializer>(sections: &[Box<dyn PlanSection>], serializer: S) -> Result<S::Ok, S::Error> {
    let named = sections.iter().map(|it| (it.counts().plural(), &**it as &dyn erased_serde::Serialize));
    serializer.collect_map(named)
}

fn counts_by_name<S: Serializer>(counts: &[SectionCounts], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(
        counts.iter().flat_map(|it| [(it.plural(), it.total), (format!("changed{}s", it.kind), it.changed)]),
    )
}

impl Plan {
    pub fn of(mut input: PlanInput, planners: &mut [Box<dyn Planner>], now: Timestamp) -> anyhow::Result<Self> {
        let sections = planners.iter().filter_map(|planner| planner.section(&input, now).transpose());
        let (sections, mut warnings) = (sections.collect::<Result<Vec<_>, _>>()?, std::mem::take(&mut input.warnings));
        warnings.append(&mut input.skipped);
        let end = simulate(&input, planners, now)?;
        let deleted = input.objects.iter().filter(|object| end.is_deleted(object));
        let in_focus = end
            .objects
            .iter()
            .chain(deleted)
            .filter(|it| input.focus.includes(&it.id) && !input.hidden.contains(&it.id));
        let entries =
            with_progress("explaining", Vec::from_iter(in_focus)).map(|object| describe(&end, object, planners));
        let objects = Vec::from_iter(entries.filter(|entry| !entry.is_empty()));

        let mut policies = Vec::new();
        for meta in input.policy_set.policies.metas() {
            let state = match &meta.state {
                State::Active | State::Unapproved | State::AwaitsLedger | State::Disabled(_) => "Active",
                State::DryRun => "DryRun",
                State::Suspended => "Suspended",
                State::Invalid(why) => {
                    warnings.push(format!("{} is invalid, so it changes nothing: {why}", meta.id));
                    "Invalid"
                }
            };
            let is_changed = |entry: &&Entry| entry.changes.iter().any(|it| it.policy.as_ref() == Some(&meta.id));
            if let Some(most) = meta.max_changes
                && let changed = objects.iter().filter(is_changed).count() as i64
                && changed > most
            {
                let excess = format!("{} changes {changed} objects, and its maxChanges is {most}", meta.id);
                warnings.push(format!("{excess}, so a new generation of it waits for approval"));
            }
            warnings.extend(meta.resources.iter().filter_map(misspelling).map(|it| format!("{}: {it}", meta.id)));
            policies.push(PolicyState { policy: meta.id.clone(), state });
        }
        let summary = Summary::of(&objects, sections.iter().map(|section| section.counts()).collect());
        if policies.is_empty() && summary.sections.iter().all(|counts| counts.total == 0) {
            warnings.push("there is no policy: give one with --policy".into());
        }
        let disruptive = input.policy_set.policies.metas().filter(|it| it.allow_disruption).map(|it| it.id.clone());
        let (writes, disruptive) = (end.writes.into_values().collect(), disruptive.collect());
        Ok(Self { summary, policies, objects, sections, warnings, writes, disruptive, previewed: input.previewed })
    }

    pub fn has_changes(&self) -> bool {
        self.summary.changed_objects > 0 || self.summary.sections.iter().any(|counts| counts.changed > 0)
    }
}

/// Lets the planners write in turn until a whole pass changes nothing.
fn simulate<'a>(
    input: &'a PlanInput,
    planners: &mut [Box<dyn Planner>],
    now: Timestamp,
) -> anyhow::Result<Simulation<'a>> {
    let mut simulation = Simulation::new(input, now);
    for _ in 0..MAX_PASSES {
        let before = simulation.written.len();
        planners.iter_mut().try_for_each(|planner| planner.reconcile(&mut simulation))?;
        if simulation.written.len() == before {
            return Ok(simulation);
        }
    }
    bail!("the policies keep undoing each other's changes: check what selects by keys that policies set")
}

/// Builds the object's entry from the final state of the simulation.
fn describe(end: &Simulation, object: &Arc<Object>, planners: &[Box<dyn Planner>]) -> Entry {
    let (mut entry, resource) = (Entry::new(object), &object.id.resource);
    planners.iter().for_each(|planner| planner.describe(end, object, &mut entry));
    let has_a_section = || planners.iter().filter_map(|it| it.extra_kind()).any(|kind| kind.resource == *resource);
    if end.is_deleted(object) && entry.changes.is_empty() {
        // The deletion is listed under another object, such as a budget's workload.
        entry.notes.clear();
    } else if matches!(end.input.focus, Focus::Object(_)) && entry.is_empty() && !has_a_section() {
        entry.notes.push(Note::general(Topic::Unmatched, format!("no policy changes stored {resource}")));
    }
    entry.notes.sort();
    entry.notes.dedup();
    entry.changes.shrink_to_fit();
    entry
}

impl Summary {
    fn of(objects: &[Entry], sections: Vec<SectionCounts>) -> Self {
        let count = |action| objects.iter().flat_map(|it| &it.changes).filter(|it| it.action == action).count();
        let notes = objects.iter().flat_map(|entry| &entry.notes);
        Self {
            objects: objects.len(),
            changed_objects: objects.iter().filter(|entry| !entry.changes.is_empty()).count(),
            set: count(Action::Set),
            change: count(Action::Change),
            withdraw: count(Action::Withdraw),
            hand_over: count(Action::Adopt) + count(Action::Release),
            problems: notes.filter(|note| note.needs_attention()).count()
                + sections.iter().map(|counts| counts.problems).sum::<usize>(),
            verified: None,
            sections,
        }
    }
}
