//! All policies at one moment, and the one decision on an object's keys that the webhook and the
//! repair loop share.

mod coverage;
mod policies;
mod shortlist;
pub mod stored_ledger;
mod surroundings;

use std::{collections::BTreeSet, sync::Arc};

pub use coverage::Coverage;
use jiff::Timestamp;
pub use policies::{POLICY_RESOURCES, Policies, policy_crds, resource_of};

use self::shortlist::Shortlist;
use crate::{
    budget::parent_hash,
    cluster::{Object, ObjectId, ResourceName},
    metadata, node,
    policy::{
        Activity, Bid, Decision, Draft, Head, Occasion, PolicyId, Seal, Subject, Tenure, Tenures, View, is_left_alone,
        ledger::{self, Ledger},
        merge,
    },
};

#[derive(Debug, Default)]
pub struct Rulebook {
    /// Rises with every change. At 0, no policy has been read yet.
    pub revision: u64,
    pub policies: Policies,
    pub ledger: Ledger,
    pub tenures: Tenures,
    pub coverage: Coverage,
    /// Without one, as for a plan from files, Nodes' records are taken on trust.
    pub seal: Option<Seal>,
    /// The dry runs and the suspended, each with the tenures as they would be were it in force.
    trials: Vec<(PolicyId, Tenures)>,
    shortlist: Shortlist,
}

impl Rulebook {
    /// `withdrawn` are the deleted policies whose keys and budgets are to go.
    pub fn new(revision: u64, mut policies: Policies, mut ledger: Ledger, withdrawn: &BTreeSet<PolicyId>) -> Self {
        policies.metadata.sort_by(|a, b| a.head.rank().cmp(&b.head.rank()));
        policies.budget.sort_by(|a, b| a.head.rank().cmp(&b.head.rank()));
        policies.node.sort_by(|a, b| a.head.rank().cmp(&b.head.rank()));
        policies.heads().for_each(|head| ledger.note(head));
        let releases = |id: &PolicyId, current| {
            (id.clone(), Tenure::Releases { ledger: ledger.0.get(id).cloned().unwrap_or_default(), current })
        };
        let mut tenures: Tenures = withdrawn.iter().map(|id| releases(id, ledger::Entry::default())).collect();
        tenures.extend(policies.heads().filter_map(|head| match head.activity {
            Activity::Active => Some(releases(&head.id, ledger::Entry::of(head))),
            Activity::Suspended | Activity::Invalid(_) => Some((head.id.clone(), Tenure::Holds(head.clone()))),
            Activity::DryRun => None,
        }));
        let trials = policies.keyed().filter(|(head, _)| !head.is_active()).map(|(head, _)| {
            let own = releases(&head.id, ledger::Entry::of(head));
            (head.id.clone(), tenures.clone().into_iter().chain([own]).collect())
        });
        let (trials, coverage) = (trials.collect(), Coverage::of(&policies, &ledger));
        Self { shortlist: Shortlist::of(&policies), revision, policies, ledger, tenures, coverage, seal: None, trials }
    }

    pub fn sealed(self, seal: Option<Seal>) -> Self {
        Self { seal, ..self }
    }

    /// `find` is asked only for what some policy reads.
    pub fn subject<'a>(
        &self,
        object: &'a Object,
        now: Timestamp,
        mut find: impl FnMut(&ObjectId) -> Option<Arc<Object>>,
    ) -> Subject<'a> {
        let reads = |id: &ObjectId| self.coverage.reads(&object.id.resource, &id.resource);
        let subject = Subject::gather(object, now, |id| if reads(id) { find(id) } else { None });
        let seal = self.seal.as_ref().filter(|_| object.id.resource == ResourceName::NODES);
        Subject { seal: seal.map(|seal| seal.for_node(&object.id.name)), ..subject }
    }

    pub fn decide(&self, subject: &Subject, occasion: Occasion) -> Decision {
        // A seal needs the name, which one with `generateName` gets only after admission.
        if is_left_alone(subject.object) || subject.seal.is_some() && subject.object.id.name.is_empty() {
            return Decision::default();
        }
        let mut decision = merge(subject, occasion, &self.tenures, |draft| self.bids(subject, draft, None));
        if matches!(occasion, Occasion::Repair { .. }) {
            let is_named =
                |id| self.policies.head(id).is_some_and(|head| head.resources.contains(&subject.object.id.resource));
            for (id, tenures) in self.trials.iter().filter(|(id, _)| is_named(id)) {
                let trial = merge(subject, occasion, tenures, |draft| self.bids(subject, draft, Some(id)));
                decision.findings.extend(trial.findings.into_iter().filter(|finding| finding.policy == *id));
            }
        }
        decision
    }

    fn bids(&self, subject: &Subject, draft: &Draft, on_trial: Option<&PolicyId>) -> Vec<Bid<'_>> {
        let resource = &subject.object.id.resource;
        let view = View::new(subject, draft);
        let takes_part = |head: &Head| head.is_active() || on_trial == Some(&head.id);
        let Policies { metadata, node, .. } = &self.policies;
        let bid = |place: usize| match metadata.get(place) {
            Some(policy) => takes_part(&policy.head).then(|| metadata::bid(policy, subject, draft, &view))?,
            None => {
                node::bid(node.get(place - metadata.len()).filter(|it| takes_part(&it.head))?, subject, draft, &view)
            }
        };
        let mut bids = Vec::from_iter(self.shortlist.for_draft(subject, draft).into_iter().filter_map(bid));
        if *resource == ResourceName::PODS {
            bids.extend(parent_hash::bid(&self.policies.budget, subject));
        }
        bids.sort_by_key(|bid| bid.policy.rank());
        bids
    }
}

#[cfg(test)]
mod tests;
