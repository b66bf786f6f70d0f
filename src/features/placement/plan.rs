//! The part of `plan` that explains each Placement's decision.

use std::{cmp::Reverse, sync::Arc};

use anyhow::bail;
use jiff::Timestamp;

use super::{
    api,
    decide::{
        Fleet, HubMode, Page, Trigger,
        explain::{Explanation, Filter, explain},
    },
};
use crate::{
    k8s::{Kind, Needs, Object, ObjectId, Objects},
    plan::{PlanInput, PlanSection, Planner, SectionCounts, Verbosity},
    policy::api::Invalid,
    terminal::{ASIDE, BAD, GOOD, HEADING, NOTABLE, PLAIN, Screen, listed},
};

/// Unless the plan is verbose, a list names at most this many clusters.
const MAX_LISTED_CLUSTERS: usize = 10;

/// Explains Placements. Without a mode it does so only if the user supplies or names an object of OCM's API group.
pub struct PlacementPlanner(pub Option<HubMode>);

impl Planner for PlacementPlanner {
    fn extra_kind(&self) -> Option<Kind> {
        Some(Kind::new(api::PLACEMENTS.into(), "v1beta1", "Placement"))
    }

    fn check(&self, object: &Arc<Object>) -> Result<(), Invalid> {
        let read = Fleet::default().update(&object.id, Some(object.clone()));
        read.map(drop).map_err(|error| Invalid::new("", error))
    }

    fn prepare(&mut self, named: &[ObjectId]) -> Needs {
        self.0 = self.0.or(named.iter().any(|id| id.resource.group() == api::GROUP).then_some(HubMode::WithOcm));
        self.0.map(|_| api::needs()).unwrap_or_default()
    }

    fn section(&self, input: &PlanInput, now: Timestamp) -> anyhow::Result<Option<Box<dyn PlanSection>>> {
        let explanations = self.0.map(|mode| explain_all(input, mode, now)).transpose()?;
        Ok(Some(Box::new(explanations.unwrap_or_default())))
    }
}

/// Decides the Placements in the scheduler's order, so that each sees the decisions before it.
fn explain_all(input: &PlanInput, mode: HubMode, now: Timestamp) -> anyhow::Result<Vec<Explanation>> {
    let (mut fleet, mut explanations) = (Fleet::of(mode, input.objects.iter().cloned())?, Vec::new());
    let mut placements = input.objects.all(&api::PLACEMENTS.into());
    // An edited Placement goes last, because an edit reaches a scheduler that has decided the others already.
    placements.sort_by_key(|placement| input.edited.contains(&placement.id));
    for placement in placements {
        let is_edited = input.edited.contains(&placement.id);
        let trigger = if is_edited { Trigger::Edit } else { Trigger::first(&placement) };
        let explanation = explain(&placement, &fleet, &trigger, now);
        if let Some(why) = explanation.misconfigured.as_ref().filter(|_| is_edited) {
            bail!("Placement {}/{} is misconfigured: {why}", explanation.namespace, explanation.name);
        }
        fleet.pages.set_desired(&placement.id, Some(explanation.pages.clone()));
        explanations.extend(input.focus.includes(&placement.id).then_some(explanation));
    }
    Ok(explanations)
}

impl PlanSection for Vec<Explanation> {
    fn counts(&self) -> SectionCounts {
        let changed = self.iter().filter(|it| it.is_a_change()).count();
        let problems = self.iter().filter(|it| it.misconfigured.is_some()).count();
        SectionCounts { kind: "Placement", total: self.len(), changed, problems }
    }

    fn render(&self, screen: &mut Screen, verbosity: Verbosity) {
        self.iter().for_each(|placement| show_placement(screen, placement, verbosity));
    }
}

fn show_placement(screen: &mut Screen, placement: &Explanation, verbosity: Verbosity) {
    let Explanation { namespace, name, selected, current, .. } = placement;
    let most = if verbosity == Verbosity::Everything { usize::MAX } else { MAX_LISTED_CLUSTERS };
    screen.gap().line(HEADING, format_args!("Placement {namespace}/{name}"));
    for (sign, style, clusters) in [('+', GOOD, selected - current), ('-', BAD, current - selected)] {
        if !clusters.is_empty() {
            screen.line(style, format_args!("  {sign} {}", listed(clusters.iter().take(most), clusters.len())));
        }
    }
    if placement.pages.len().max(placement.current_pages.len()) > 1 || selected == current {
        let describe = |page: &Page| {
            let clusters = listed(page.clusters.iter().take(most), page.clusters.len());
            format!("{} (group {} {:?}): {clusters}", page.name, page.group_index, page.group_name)
        };
        let (old, new) = (&placement.current_pages, &placement.pages);
        for (sign, style, these, those) in [('-', BAD, old, new), ('+', GOOD, new, old)] {
            let differing = these.iter().filter(|page| !page.clusters.is_empty() && !those.contains(page));
            differing.for_each(|page| screen.line(style, format_args!("  {sign} {}", describe(page))));
        }
    }
    for problem in placement.skipped.iter().chain(&placement.misconfigured).chain(&placement.warnings) {
        screen.line(NOTABLE, format_args!("  ! {problem}"));
    }
    if placement.skipped.is_none() && placement.misconfigured.is_none() {
        screen.line(PLAIN, format_args!("  · {}", placement.message));
    }
    for (cluster, replaced) in placement.pages.iter().flat_map(|page| &page.leaving) {
        screen.line(PLAIN, format_args!("  · {cluster} stays listed for the overlap ({replaced})"));
    }
    for Filter { name, causes, .. } in &placement.filters {
        for (cause, clusters) in causes.iter().take(most) {
            let (dropped, subject) =
                (listed(clusters.iter().take(most), clusters.len()), if clusters.len() == 1 { "it" } else { "each" });
            screen.line(PLAIN, format_args!("  · {name:?} drops {dropped}: {subject} {cause}"));
        }
        if causes.len() > most {
            screen.line(ASIDE, format_args!("    and more for {} other causes; -v shows all", causes.len() - most));
        }
    }
    show_scores(screen, placement, most);
}

fn show_scores(screen: &mut Screen, Explanation { totals, prioritizers, selected, .. }: &Explanation, most: usize) {
    let mut ranking = Vec::from_iter(totals);
    ranking.sort_by_key(|&(cluster, total)| (!selected.contains(cluster), Reverse(total)));
    let columns = prioritizers.iter().map(|scoring| format!("{} ×{}", scoring.name, scoring.weight));
    let header = Vec::from_iter(["  CLUSTER".into()].into_iter().chain(columns).chain(["TOTAL".into()]));
    let rows = ranking.iter().take(most).map(|&(cluster, total)| {
        let scores = prioritizers.iter().map(|it| it.scores.get(cluster).map(i64::to_string).unwrap_or_default());
        let (bullet, style) = if selected.contains(cluster) { ('*', HEADING) } else { (' ', PLAIN) };
        (style, [format!("{bullet} {cluster}")].into_iter().chain(scores).chain([total.to_string()]).collect())
    });
    if !ranking.is_empty() {
        screen.table(&header, rows);
    }
    if ranking.len() > most {
        screen.line(ASIDE, format_args!("    and {} more; -v shows all", ranking.len() - most));
    }
}
