//! `selectPodsBy: ParentResourceHash`: a label on each pod that names its workload.

use std::sync::{Arc, LazyLock};

use sha1::{Digest, Sha1};

use super::{Rules, existing::Budget};
use crate::{
    cluster::{Key, Object},
    policy::{Bid, Fact, Policy, Subject, Verdict, Wish, api::Mode},
};

pub const LABEL: &str = "parent-resource-hash";

static KEY: LazyLock<Key> = LazyLock::new(|| Key::label(LABEL));

pub(super) fn of(workload: &Object) -> String {
    let hash = Sha1::digest(format!("{}-{}", workload.kind.api.kind, workload.id.name));
    hash.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// What the active policies, best first, want of a pod: the one that wins its workload decides.
pub fn bid<'a>(policies: &'a [Arc<Policy<Rules>>], pod: &Subject) -> Option<Bid<'a>> {
    let active = || {
        policies
            .iter()
            .filter(|policy| policy.head.is_active())
            .filter_map(|policy| Some((&policy.head, policy.rules.as_ref()?)))
    };
    let bid = |policy, wish| Bid { policy, mode: Mode::Enforce, matched: false, wishes: vec![(&*KEY, wish)] };
    let unknown = || active().find(|(_, rules)| rules.labels_pods()).map(|(policy, _)| bid(policy, Wish::Unknown));
    let workload = match (&pod.workload, &pod.rollout) {
        (Fact::Known(workload), _) | (_, Fact::Known(workload)) => workload,
        (Fact::Absent, Fact::Absent) => return None,
        _ => return unknown(),
    };
    let subject = Subject::within(workload, pod.namespace.clone(), pod.now);
    for (policy, rules) in active() {
        match rules.judge(&subject) {
            Verdict::Differs(_) => {}
            Verdict::Unknown => return unknown(),
            Verdict::Matches => return rules.labels_pods().then(|| bid(policy, Wish::Value(of(workload).into()))),
        }
    }
    None
}

/// The label, if this budget selects by it: taking it off the pods first would leave them unprotected.
pub fn needed_by(budget: Arc<Object>) -> Option<Key> {
    Budget::read(budget).spec.selector?.mentions(LABEL).then(|| KEY.clone())
}
