//! Renders a plan as text that reads like a diff.

use std::collections::BTreeMap;

use super::{
    entry::{Action, Change, Entry, Note, Topic},
    planner::{SectionCounts, Verbosity},
    result::{Plan, Summary},
};
use crate::{
    k8s::ObjectId,
    policy::PolicyId,
    terminal::{ASIDE, BAD, GOOD, HEADING, NOTABLE, PLAIN, Screen, counted, listed},
};

/// The most objects that are named under each reason why objects stay unchanged.
const MAX_EXAMPLES: usize = 3;

impl Plan {
    pub fn render(&self, verbosity: Verbosity) -> Screen {
        let mut screen = Screen::default();
        let is_verbose = verbosity == Verbosity::Everything;
        let (shown, unchanged): (Vec<_>, Vec<_>) =
            self.objects.iter().partition(|it| is_verbose || !it.changes.is_empty());
        for entry in shown {
            screen.gap().line(HEADING, title(entry));
            entry.changes.iter().for_each(|change| show_change(&mut screen, change));
            let notes = entry.notes.iter().filter(|note| is_verbose || note.topic < Topic::InPlace);
            notes.for_each(|note| show_note(&mut screen, note));
        }
        self.sections.iter().for_each(|section| section.render(&mut screen, verbosity));
        show_unchanged(&mut screen, &unchanged, |note| self.is_of_interest(note));
        screen.gap();
        self.warnings.iter().for_each(|warning| screen.line(NOTABLE, format_args!("warning: {warning}")));
        screen.line(HEADING, summary(&self.summary));
        screen
    }

    /// Someone who previews a policy needs to hear of the installed ones only if they have a problem.
    fn is_of_interest(&self, note: &Note) -> bool {
        let is_of_another =
            self.previewed.as_ref().zip(note.policy.as_ref()).is_some_and(|(ids, id)| !ids.contains(id));
        note.needs_attention() || !is_of_another
    }

    /// Adds what is yet to change on these objects, and why other things do not.
    pub fn render_objects(&self, screen: &mut Screen, ids: &[ObjectId]) {
        for id in ids {
            let is_it =
                |it: &&Entry| (&it.resource, &it.namespace, &it.name) == (&id.resource, &id.namespace, &id.name);
            let Some(entry) = self.objects.iter().find(is_it) else { continue };
            screen.line(PLAIN, format_args!("  {}", title(entry)));
            entry.changes.iter().for_each(|change| show_change(screen, change));
            entry.notes.iter().for_each(|note| show_note(screen, note));
        }
    }
}

fn title(Entry { kind, namespace, name, .. }: &Entry) -> String {
    if namespace.is_empty() { format!("{kind} {name}") } else { format!("{kind} {namespace}/{name}") }
}

/// Returns the policy's name and a colon, or nothing if there is no policy.
fn policy_prefix(policy: Option<&PolicyId>) -> String {
    policy.map(|policy| format!("{policy}: ")).unwrap_or_default()
}

fn show_change(screen: &mut Screen, Change { action, what, name, from, to, policy, reason, lines }: &Change) {
    let (sign, style) = match action {
        Action::Set => ('+', GOOD),
        Action::Withdraw => ('-', BAD),
        Action::Change | Action::Adopt | Action::Release => ('~', NOTABLE),
    };
    let values = match (from, to) {
        _ if lines.is_some() => String::new(),
        (Some(from), Some(to)) if from != to => format!(": {from} → {to}"),
        (Some(value), _) | (_, Some(value)) => format!(": {value}"),
        (None, None) => String::new(),
    };
    screen.put(style, format_args!("  {sign} {what} {name}{values}"));
    screen.line(ASIDE, format_args!("  ({}{reason})", policy_prefix(policy.as_ref())));
    if let Some([old, new]) = lines.as_deref() {
        old.difference(new).for_each(|line| screen.line(BAD, format_args!("      - {line}")));
        new.difference(old).for_each(|line| screen.line(GOOD, format_args!("      + {line}")));
    }
}

fn show_note(screen: &mut Screen, note @ Note { policy, message, .. }: &Note) {
    let (sign, style) = if note.needs_attention() { ('!', NOTABLE) } else { ('·', PLAIN) };
    screen.line(style, format_args!("  {sign} {}{message}", policy_prefix(policy.as_ref())));
}

/// Lists each distinct note of the unchanged objects once, with a few of the objects that have it.
fn show_unchanged(screen: &mut Screen, entries: &[&Entry], is_shown: impl Fn(&Note) -> bool) {
    let mut by_reason = BTreeMap::<&Note, Vec<&Entry>>::new();
    for &entry in entries {
        entry
            .notes
            .iter()
            .filter(|note| is_shown(note))
            .for_each(|note| by_reason.entry(note).or_default().push(entry));
    }
    if !entries.is_empty() {
        screen.gap().line(HEADING, format_args!("Unchanged: {}", counted(entries.len(), "object")));
    }
    for (note, entries) in by_reason {
        show_note(screen, note);
        let examples = entries.iter().take(MAX_EXAMPLES).map(|entry| title(entry));
        screen.line(ASIDE, format_args!("      {}", listed(examples, entries.len())));
    }
}

fn summary(summary: &Summary) -> String {
    let Summary { set, change, withdraw, hand_over, changed_objects: changed, .. } = summary;
    let objects = counted(summary.objects, "object");
    let sections = Vec::from_iter(summary.sections.iter().filter(|counts| counts.total > 0));
    let mut sentences = Vec::new();
    if *changed > 0 {
        let more = if *hand_over > 0 { format!(", {hand_over} to hand over") } else { String::new() };
        let actions = format!("{set} to set, {change} to change, {withdraw} to withdraw{more}");
        sentences.push(format!("{actions}, on {changed} of {objects}."));
    } else if summary.objects > 0 || sections.is_empty() {
        sentences.push(format!("No changes to {objects}."));
    }
    for SectionCounts { kind, total, changed, .. } in sections {
        sentences.push(format!("{changed} of {} would change.", counted(*total, kind)));
    }
    sentences.extend(summary.verified.map(|writes| format!("Tried {} in a dry run.", counted(writes, "write"))));
    if summary.problems > 0 {
        sentences.push(format!("{}, marked !.", counted(summary.problems, "problem")));
    }
    format!("Plan: {}", sentences.join(" "))
}
