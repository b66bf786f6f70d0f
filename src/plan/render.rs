//! A plan as a diff, for a person.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use serde::Deserialize;
use serde_json::Value;

use super::{Action, Change, Entry, Note, Plan, Summary, Topic, changes::What};
use crate::{
    cluster::Strings,
    placement::decide::{Page, explain::Explanation},
    policy::{PolicyId, Selector},
    terminal::{ASIDE, BAD, GOOD, HEADING, NOTABLE, PLAIN, Screen, counted, listed},
};

const EXAMPLES: usize = 3;
const MOST_CLUSTERS: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// The objects that change, and a count for each reason that others do not.
    Changes,
    Everything,
}

impl Plan {
    pub fn render(&self, detail: Detail) -> Screen {
        let mut screen = Screen::default();
        let (shown, unchanged): (Vec<_>, Vec<_>) =
            self.objects.iter().partition(|entry| detail == Detail::Everything || !entry.changes.is_empty());
        for entry in shown {
            screen.gap().line(HEADING, title(entry));
            entry.changes.iter().for_each(|change| show_change(&mut screen, change));
            for note in entry.notes.iter().filter(|note| detail == Detail::Everything || note.topic < Topic::InPlace) {
                show_note(&mut screen, note);
            }
        }
        self.placements.iter().for_each(|placement| show_placement(&mut screen, placement, detail));
        show_unchanged(&mut screen, &unchanged);
        screen.gap();
        self.warnings.iter().for_each(|warning| screen.line(NOTABLE, format_args!("warning: {warning}")));
        screen.line(HEADING, summary(&self.summary));
        screen
    }
}

fn title(Entry { kind, namespace, name, .. }: &Entry) -> String {
    if namespace.is_empty() { format!("{kind} {name}") } else { format!("{kind} {namespace}/{name}") }
}

fn source(policy: Option<&PolicyId>) -> String {
    policy.map(|policy| format!("{policy}: ")).unwrap_or_default()
}

fn show_change(screen: &mut Screen, Change { action, what, name, from, to, policy, reason }: &Change) {
    let (sign, style) = match action {
        Action::Set => ('+', GOOD),
        Action::Withdraw => ('-', BAD),
        Action::Change | Action::Adopt | Action::Release => ('~', NOTABLE),
    };
    let values = match (from, to) {
        _ if *what == What::Budget => String::new(),
        (Some(from), Some(to)) if from != to => format!(": {from} → {to}"),
        (Some(value), _) | (_, Some(value)) => format!(": {value}"),
        (None, None) => String::new(),
    };
    screen.put(style, format_args!("  {sign} {} {name}{values}", <&str>::from(*what)));
    screen.line(ASIDE, format_args!("  ({}{reason})", source(policy.as_ref())));
    if *what == What::Budget && *action != Action::Withdraw {
        let [old, new] = [from, to].map(|budget| budget.as_ref().map(budget_lines).unwrap_or_default());
        old.difference(&new).for_each(|line| screen.line(BAD, format_args!("      - {line}")));
        new.difference(&old).for_each(|line| screen.line(GOOD, format_args!("      + {line}")));
    }
}

fn budget_lines(budget: &Value) -> BTreeSet<String> {
    let spec = budget["spec"].as_object().into_iter().flatten().map(|(field, value)| match value {
        Value::String(text) => format!("{field}: {text}"),
        Value::Object(_) => format!("{field}: {}", Selector::deserialize(value).unwrap_or_default()),
        _ => format!("{field}: {value}"),
    });
    let labels = Strings::deserialize(&budget["labels"]).unwrap_or_default();
    let labels = Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}")));
    spec.chain((!labels.is_empty()).then(|| format!("labels: {}", labels.join(",")))).collect()
}

fn show_note(screen: &mut Screen, Note { topic, policy, message }: &Note) {
    let (sign, style) = if *topic == Topic::Problem { ('!', NOTABLE) } else { ('·', PLAIN) };
    screen.line(style, format_args!("  {sign} {}{message}", source(policy.as_ref())));
}

fn show_unchanged(screen: &mut Screen, entries: &[&Entry]) {
    let mut by_reason = BTreeMap::<&Note, Vec<&Entry>>::new();
    for &entry in entries {
        entry.notes.iter().for_each(|note| by_reason.entry(note).or_default().push(entry));
    }
    if !entries.is_empty() {
        screen.gap().line(HEADING, format_args!("Unchanged: {}", counted(entries.len(), "object")));
    }
    for (note, entries) in by_reason {
        show_note(screen, note);
        let examples = entries.iter().take(EXAMPLES).map(|entry| title(entry));
        screen.line(ASIDE, format_args!("      {}", listed(examples, entries.len())));
    }
}

fn show_placement(screen: &mut Screen, placement: &Explanation, detail: Detail) {
    let Explanation { namespace, name, selected, current, .. } = placement;
    let most = if detail == Detail::Everything { usize::MAX } else { MOST_CLUSTERS };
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
    for filter in placement.filters.iter().filter(|filter| !filter.dropped.is_empty()) {
        let dropped = listed(filter.dropped.iter().take(most), filter.dropped.len());
        screen.line(PLAIN, format_args!("  · {} drops {dropped}", filter.name));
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
        let (mark, style) = if selected.contains(cluster) { ('*', HEADING) } else { (' ', PLAIN) };
        (style, [format!("{mark} {cluster}")].into_iter().chain(scores).chain([total.to_string()]).collect())
    });
    if !ranking.is_empty() {
        screen.table(&header, rows);
    }
    if ranking.len() > most {
        screen.line(ASIDE, format_args!("    and {} more; -v shows all", ranking.len() - most));
    }
}

fn summary(summary: &Summary) -> String {
    let Summary { set, change, withdraw, .. } = summary;
    let objects = counted(summary.objects, "object");
    let mut sentences = Vec::new();
    if summary.changed_objects > 0 {
        let more = if summary.hand_over > 0 { format!(", {} to hand over", summary.hand_over) } else { String::new() };
        let changed = summary.changed_objects;
        sentences.push(format!(
            "{set} to set, {change} to change, {withdraw} to withdraw{more}, on {changed} of {objects}."
        ));
    } else if summary.objects > 0 || summary.placements == 0 {
        sentences.push(format!("No changes to {objects}."));
    }
    if summary.placements > 0 {
        let placements = counted(summary.placements, "Placement");
        sentences.push(format!("{} of {placements} would change.", summary.changed_placements));
    }
    if summary.problems > 0 {
        sentences.push(format!("{}, marked !.", counted(summary.problems, "problem")));
    }
    format!("Plan: {}", sentences.join(" "))
}
