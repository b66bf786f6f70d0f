//! Turns refused repairs into the list in a policy's status that tells every replica what not to add at admission.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::api::Refusal;
use crate::k8s::{Key, ObjectId};

/// A refusal outlasts the objects that showed it by this long, so that it covers a failover, and a rollout that
/// deletes the old Pods before it creates new ones.
const LINGER: SignedDuration = SignedDuration::from_mins(5);
/// A longer list is summarised, first over namespaces and then over keys.
const MOST_REFUSALS: usize = 128;
const ANY: &str = "*";

impl Refusal {
    /// Whether the refusal is for the object's resource and namespace.
    pub fn covers(&self, object: &ObjectId) -> bool {
        object.resource == &*self.resource && [ANY, &*object.namespace].contains(&&*self.namespace)
    }

    pub fn is_of(&self, key: &Key) -> bool {
        self.key == ANY || self.key.split_once(' ') == Some((key.field.singular(), &key.name))
    }

    fn identity(&self) -> (&str, &str, &str) {
        (&self.resource, &self.key, &self.namespace)
    }
}

/// Returns the next list. `refused` has the repairs that are being refused now. `is_settled` says that the policy has
/// no repair left to try, so an edit has removed the refusals that it no longer meets.
pub fn refusals<'a>(
    refused: impl Iterator<Item = (&'a ObjectId, &'a Key)>,
    previous: &[Refusal],
    generation: i64,
    is_settled: bool,
    now: Timestamp,
) -> Vec<Refusal> {
    let refused = BTreeSet::from_iter(refused.map(|(id, key)| (&id.resource, key, &id.namespace)));
    let mut list = Vec::from_iter(refused.into_iter().map(|(resource, key, namespace)| Refusal {
        resource: resource.to_string(),
        namespace: namespace.to_string(),
        key: key.to_string(),
        generation,
        until: None,
    }));
    // The status keeps whole seconds, and the next list must compare equal to the stored one.
    let until = Timestamp::from_second((now + LINGER).as_second()).unwrap_or(now);
    let lingering = previous.iter().filter(|it| it.generation == generation || !is_settled);
    let lingering = lingering.filter(|it| it.until.as_ref().is_none_or(|Time(until)| now < *until));
    list.extend(lingering.map(|it| Refusal { until: it.until.clone().or(Some(Time(until))), ..it.clone() }));

    let summaries: [fn(&mut Refusal); 3] = [|_| {}, |it| it.namespace = ANY.into(), |it| it.key = ANY.into()];
    for summarise in summaries {
        list.iter_mut().for_each(summarise);
        // Of two equal entries, the one that is being refused now comes first and stays.
        list.sort_by(|a, b| (a.identity(), a.until.is_some()).cmp(&(b.identity(), b.until.is_some())));
        list.dedup_by(|a, b| a.identity() == b.identity());
        if list.len() <= MOST_REFUSALS {
            break;
        }
    }
    list
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::NOW;

    fn refused_in(namespaces: usize, previous: &[Refusal], generation: i64, now: Timestamp) -> Vec<Refusal> {
        let ids = Vec::from_iter((0..2 * namespaces).map(|n| ObjectId::new("pods", &format!("n{}", n / 2), "p")));
        refusals(ids.iter().zip(std::iter::repeat(&Key::label("team"))), previous, generation, true, now)
    }

    #[test]
    fn a_refusal_is_for_one_key_resource_and_namespace() {
        let [refusal] = &refused_in(1, &[], 1, NOW)[..] else { panic!() };
        let covers = |resource, namespace| refusal.covers(&ObjectId::new(resource, namespace, "other"));
        assert_eq!([covers("pods", "n0"), covers("pods", "n1"), covers("services", "n0")], [true, false, false]);
        assert_eq!([Key::label("team"), Key::annotation("team")].map(|key| refusal.is_of(&key)), [true, false]);
    }

    #[test]
    fn a_refusal_outlasts_its_objects_for_five_minutes_or_until_an_edit() {
        let refused = refused_in(1, &[], 1, NOW);
        let lingering = refused_in(0, &refused, 1, NOW);
        assert_eq!(lingering[0].until, Some(Time(NOW + LINGER)));
        assert_eq!(refused_in(0, &lingering, 1, NOW + LINGER / 2), lingering);
        assert_eq!(refused_in(1, &lingering, 1, NOW + LINGER / 2), refused);
        assert_eq!(refused_in(0, &lingering, 1, NOW + LINGER), []);
        assert_eq!(refused_in(0, &refused, 2, NOW), []);
        assert_eq!(refusals([].into_iter(), &refused, 2, false, NOW), lingering);
    }

    #[test]
    fn refusals_in_very_many_namespaces_become_one_for_all() {
        let summary = refused_in(500, &[], 1, NOW);
        assert!(summary.len() == 1 && summary[0].covers(&ObjectId::new("pods", "another", "p")));
        assert_eq!(refused_in(500, &summary, 1, NOW), summary);
    }
}
