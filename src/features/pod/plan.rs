//! The part of `plan` that shows the defaults of new Pods, and names the workloads whose Pods lack them.

use std::{collections::HashMap, sync::Arc};

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{
    api::PodPolicy,
    decide::{Applied, Decision, NewPod, decide, evaluate, matching},
    findings,
    rules::{LIMIT_RANGES, PodRules, has_policies},
};
use crate::{
    k8s::{Edits, Kind, Needs, Object, ObjectId, Objects, Paths, ResourceName},
    plan::{Action, Change, Entry, JsonText, Note, Planner, Simulation, Topic},
    policy::{Category, MatchResult, PolicyId, Related, Target},
    policy_set::PolicySet,
    terminal::counted,
    workloads::{POD_TEMPLATE_PATHS, pod_spec},
};

const PENDING: &str = "made without the policy as it is now; a new Pod gets the defaults";

#[derive(Default)]
pub struct PodPlanner {
    /// What a new Pod gets, by that Pod or by the workload whose Pods are pending.
    decisions: HashMap<ObjectId, Decision>,
    /// The notes on stored Pods, by their workloads, each with the number of Pods that it is true of.
    notes: HashMap<ObjectId, Vec<(Note, usize)>>,
}

impl Planner for PodPlanner {
    fn optional_needs(&self, policy_set: &PolicySet) -> Needs {
        let mut needs = Needs::default();
        let workloads = [ResourceName::DEPLOYMENTS, ResourceName::STATEFUL_SETS, ResourceName::DAEMON_SETS];
        for workload in workloads.into_iter().filter(|_| has_policies(&policy_set.policies)) {
            needs.add(workload, &Paths::of(POD_TEMPLATE_PATHS), &[]);
        }
        needs
    }

    /// Starts again in each pass, because other planners may have changed what the policies select by.
    fn reconcile(&mut self, simulation: &mut Simulation) -> anyhow::Result<()> {
        *self = Self::default();
        let policies = &simulation.input.policy_set.policies;
        for pod in simulation.objects.all(&ResourceName::PODS.into()).into_iter().filter(|_| has_policies(policies)) {
            if pod.created.is_none() {
                let (spec, IgnoredAny) = pod.spec_and_status();
                self.decisions.insert(pod.id.clone(), decide_new(&pod, &spec, simulation));
            } else {
                self.note_stored(&pod, simulation)?;
            }
        }
        Ok(())
    }

    fn describe(&self, end: &Simulation, object: &Arc<Object>, entry: &mut Entry) {
        for (note, pods) in self.notes.get(&object.id).into_iter().flatten() {
            let message = format!("{}: {}", counted(*pods, "Pod"), note.message).into();
            entry.notes.push(Note { message, policy: note.policy.clone(), ..*note });
        }
        if let Some(Decision { changes, record, .. }) = self.decisions.get(&object.id) {
            entry.changes.extend(changes.iter().map(change));
            for (policy, outcome) in record.policies.iter().map(|(name, it)| (PolicyId::of::<PodPolicy>(name), it)) {
                entry.notes.extend(outcome.describe_left_out().map(|it| Note::new(Topic::Problem, &policy, it)));
                entry.notes.extend(outcome.describe_filled().map(|it| Note::new(Topic::Overridden, &policy, it)));
                if outcome.set.is_empty() && outcome.left_out.is_empty() {
                    entry.notes.push(Note::new(Topic::InPlace, &policy, "it needs none of the defaults"));
                }
            }
        }
        if object.id.resource == ResourceName::PODS {
            let target = target(object, end);
            for (policy, _) in end.input.policy_set.policies.of::<PodRules>() {
                let result = evaluate(policy, &target, &Edits::new());
                let is_new = object.created.is_none();
                let is_idle = is_new && result == MatchResult::Matches && !policy.is_active();
                entry.notes.extend(
                    is_idle.then(|| Note::new(Topic::NotInForce, &policy.id, "it matches, but is not in force")),
                );
                entry.notes.extend(
                    Note::of_match(policy, &target, result).filter(|_| is_new || result != MatchResult::Unknown),
                );
            }
        }
    }
}

impl PodPlanner {
    /// Adds the Pod's findings to its workload. If the Pod is pending, it also shows what the workload's next Pod gets.
    fn note_stored(&mut self, pod: &Arc<Object>, simulation: &mut Simulation) -> anyhow::Result<()> {
        let policies = &simulation.input.policy_set.policies;
        let workload =
            if let Related::Known(workload) = target(pod, simulation).workload { workload } else { pod.clone() };
        let mut is_pending = false;
        for finding in findings::of_pod(pod, policies, &simulation.objects, simulation.now) {
            let is_active = policies.meta(&finding.policy).is_some_and(|policy| policy.is_active());
            let pending = (is_active && finding.category == Category::Pending)
                .then(|| Note::new(Topic::Declined, &finding.policy, PENDING));
            is_pending |= pending.is_some();
            let Some(note) = pending.or_else(|| Note::of_finding(policies, &finding)) else { continue };
            let notes = self.notes.entry(workload.id.clone()).or_default();
            match notes.iter_mut().find(|(known, _)| *known == note) {
                Some((_, pods)) => *pods += 1,
                None => notes.push((note, 1)),
            }
        }
        if let Some(spec) = pod_spec(&workload).filter(|_| is_pending && !self.decisions.contains_key(&workload.id)) {
            let decision = decide_new(pod, &spec, simulation);
            let metadata =
                json!({"name": format!("{}-new", pod.id.name), "namespace": pod.id.namespace, "labels": pod.labels()});
            let manifest = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": decision.spec});
            simulation.expect_creation(&workload.id, pod.kind.clone(), manifest.to_string())?;
            self.decisions.insert(workload.id.clone(), decision);
        }
        Ok(())
    }
}

fn target<'a>(pod: &'a Object, simulation: &Simulation) -> Target<'a> {
    Target::gather(pod, simulation.now, |id| simulation.objects.get(id))
        .in_cluster(&simulation.input.policy_set.policies.cluster)
}

/// Decides for a new Pod that has the metadata of `pod`, and this spec.
fn decide_new(pod: &Object, spec: &Value, simulation: &Simulation) -> Decision {
    let (target, edits, objects) = (target(pod, simulation), &Edits::new(), &simulation.objects);
    let matching = matching(&simulation.input.policy_set.policies, &target, edits);
    let limit_ranges = objects.in_namespace(&LIMIT_RANGES.into(), &pod.id.namespace);
    // A class or a ServiceAccount that the files lack is taken to exist, and to ask for nothing.
    let assumed = |id: &ObjectId| {
        let kind = Arc::new(Kind::new(id.resource.clone(), "v1", ""));
        Object::parse(r#"{"metadata":{}}"#, &kind, &Arc::default()).ok().filter(|_| pod.created.is_none()).map(Arc::new)
    };
    let pod = NewPod { target, spec, edits, limit_ranges: Some(&limit_ranges) };
    decide(&pod, &matching, &mut |id| objects.get(id).or_else(|| assumed(id)))
}

fn change(Applied { policy, field, from, to }: &Applied) -> Change {
    let (action, reason) = if from.is_some() {
        (Action::Change, "the policy replaces its registry")
    } else {
        (Action::Set, "it is missing")
    };
    let (name, from, to, policy) =
        (field.as_str().into(), from.as_ref().map(JsonText::of), Some(JsonText::of(to)), Some(policy.clone()));
    Change { action, what: "default", name, from, to, policy, reason: reason.into(), lines: None }
}
