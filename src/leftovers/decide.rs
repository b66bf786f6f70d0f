//! Decides what is left over on each object. Nothing counts that an installed Trimtab still looks after.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use crate::{
    controller::LEASE,
    k8s::{Digest, Edits, Field, Key, Object, ObjectId, ResourceName},
    keys::{Origin, Record, Seal},
    ledger::{Ledger, storage},
    policy::{
        Policies, PolicyId,
        api::{OWN_GROUP, PLACEMENT_VALIDATION, RECORD, REPLACED},
    },
    tls::CERTIFICATE_SECRET,
    webhook::{CONFIGURATION, KEY_SECRET},
    workloads::{Budget, DEFAULTED},
};

/// Kubernetes' controllers copy a workload's annotations to these.
const COPIES: [&str; 2] = [ResourceName::REPLICA_SETS, "controllerrevisions.apps"];

pub type MarkedObjects = BTreeMap<ObjectId, Arc<Object>>;

/// What the decision needs to know of the cluster.
pub struct Context {
    /// This is `None` if Trimtab is not installed.
    pub installed: Option<(Policies, Ledger)>,
    pub own_namespace: String,
    pub cluster_uid: Arc<str>,
    /// The namespace, key and value of each label that a Service selects Pods by.
    pub selected: HashSet<[String; 3]>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Removal {
    pub edits: Edits,
    pub deletes: bool,
}

#[derive(Debug)]
pub struct Leftover {
    pub object: Arc<Object>,
    /// This removes what only Trimtab reads, so nothing else can depend on it.
    pub records: Removal,
    /// This removes what policies have set, which the cluster may have come to depend on.
    pub values: Removal,
}

impl Removal {
    pub fn is_empty(&self) -> bool {
        self.edits.is_empty() && !self.deletes
    }
}

impl Context {
    /// A deleted policy that the ledger still lists is being withdrawn, or has budgets that Trimtab still keeps.
    fn is_gone(&self, policy: &PolicyId) -> bool {
        self.installed.as_ref().is_none_or(|(policies, ledger)| {
            policies.kind_if_deleted(policy).is_some() && !ledger.0.contains_key(policy)
        })
    }

    fn is_selected(&self, object: &Object, key: &Key) -> bool {
        let label = [&*object.id.namespace, &key.name, object.get(key).unwrap_or_default()];
        object.id.resource == ResourceName::PODS
            && key.field == Field::Label
            && self.selected.contains(&label.map(String::from))
    }
}

/// Without a label that it came with, a Pod could drop out of its controller's selector and be replaced.
fn controller_may_select_by(object: &Object, key: &Key, origin: Origin) -> bool {
    object.id.resource == ResourceName::PODS
        && object.controller().is_some()
        && key.field == Field::Label
        && !origin.is_added()
}

/// Returns whether the object has anything of Trimtab's at all.
pub fn is_marked(object: &Arc<Object>, own_namespace: &str) -> bool {
    [RECORD, REPLACED, DEFAULTED].iter().any(|name| object.annotation(name).is_some())
        || is_state(&object.id, own_namespace)
        || is_definition(&object.id)
        || own_budget(object).is_some()
}

/// Returns whether this is one of the objects that `run` keeps for itself.
pub fn is_state(id: &ObjectId, own_namespace: &str) -> bool {
    let names: &[&str] = match id.resource.as_str() {
        "configmaps" => &[storage::NAME],
        "leases.coordination.k8s.io" => &[LEASE],
        "secrets" => &[CERTIFICATE_SECRET, KEY_SECRET],
        "mutatingwebhookconfigurations.admissionregistration.k8s.io" => return &*id.name == CONFIGURATION,
        _ => &[],
    };
    *id.namespace == *own_namespace && names.contains(&&*id.name)
}

/// Deleting one of these has an effect: a CRD takes the policies with it, and the others separate a hub's tenants.
pub fn is_definition(id: &ObjectId) -> bool {
    match id.resource.group() {
        "apiextensions.k8s.io" => ResourceName::from(&*id.name).group() == OWN_GROUP,
        "admissionregistration.k8s.io" => &*id.name == PLACEMENT_VALIDATION,
        _ => false,
    }
}

fn own_budget(object: &Arc<Object>) -> Option<Budget> {
    (object.id.resource == ResourceName::BUDGETS).then(|| Budget::read(object.clone())).filter(Budget::is_ours)
}

pub fn is_a_copy(object: &Object) -> bool {
    COPIES.contains(&object.id.resource.as_str())
        && object.controller().is_some()
        && object.managers.declaring(&Key::annotation(RECORD)).is_some()
}

/// Lists the objects that have something left over.
pub fn decide(objects: &MarkedObjects, context: &Context) -> Vec<Leftover> {
    let by_uid: HashMap<_, _> = objects.values().map(|object| (&object.uid, object)).collect();
    let leftovers = objects.values().filter(|object| !object.deleting).map(|object| {
        let owner = object.controller().and_then(|owner| by_uid.get(&owner.uid)).filter(|_| is_a_copy(object));
        leftover(object, owner.map(|owner| leftover(owner, None, context)).as_ref(), context)
    });
    leftovers.filter(|it| !it.records.is_empty() || !it.values.is_empty()).collect()
}

/// `original` is the workload whose annotations were copied to this object, if it still has any of Trimtab's.
fn leftover(object: &Arc<Object>, original: Option<&Leftover>, context: &Context) -> Leftover {
    let (mut records, mut values) = (Removal::default(), Removal::default());
    let is_uninstalled = context.installed.is_none();
    let seal = (object.id.resource == ResourceName::NODES).then(|| Seal::new(&context.cluster_uid, &object.id.name));
    let record = Record::of(object, seal.as_ref());
    let (gone, kept): (BTreeMap<_, _>, _) =
        record.entries.clone().into_iter().partition(|(_, entry)| context.is_gone(&entry.policy));
    let is_ours = |origin| origin != Origin::Shared;

    if is_a_copy(object) {
        for (key, entry) in gone.iter().filter(|(key, entry)| key.field == Field::Annotation && is_ours(entry.origin)) {
            let removal = match original.filter(|original| original.object.get(key).is_some()) {
                _ if object.get(key).map(Digest::of) != Some(entry.value) => continue,
                None => &mut records,
                Some(original) if original.values.edits.contains_key(key) => &mut values,
                Some(_) => continue,
            };
            removal.edits.insert(key.clone(), None);
        }
    } else {
        let ours = record.verified(object).filter(|(key, entry)| gone.contains_key(key) && is_ours(entry.origin));
        let unused = ours.filter(|(key, entry)| {
            !context.is_selected(object, key) && !controller_may_select_by(object, key, entry.origin)
        });
        values.edits.extend(unused.map(|(key, _)| (key, None)));
    }

    let unneeded: &[&str] = match (is_uninstalled, gone.is_empty(), kept.is_empty()) {
        (true, ..) => &[RECORD, REPLACED, DEFAULTED],
        (false, true, _) => &[],
        (false, false, true) => &[RECORD, REPLACED],
        (false, false, false) => {
            records.edits.insert(Key::annotation(RECORD), record.with_entries(kept).to_annotation());
            &[]
        }
    };
    let present = unneeded.iter().filter(|name| object.annotation(name).is_some());
    records.edits.extend(present.map(|name| (Key::annotation(name), None)));

    records.deletes = is_uninstalled && is_state(&object.id, &context.own_namespace);
    values.deletes = is_uninstalled && is_definition(&object.id)
        || own_budget(object).is_some_and(|it| it.policy().map_or(is_uninstalled, |policy| context.is_gone(&policy)));
    Leftover { object: object.clone(), records, values }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::policies;

    /// Returns a record in which each of these policies owns the label of its own name, with the value `a`.
    fn record(policies: &[&str]) -> String {
        let owners =
            policies.iter().map(|name| (format!("MetadataPolicy/{name}"), json!({"labels": {*name: "86f7e437"}})));
        format!(r#"{{"v":1,"owners":{}}}"#, Value::from_iter(owners))
    }

    fn context(installed: Option<(Policies, Ledger)>) -> Context {
        let selected = [["shop", "served", "a"].map(String::from)].into();
        Context { installed, own_namespace: "own".into(), cluster_uid: "uid".into(), selected }
    }

    fn left_on(resource: &str, labels: Value, record: String, context: &Context) -> Leftover {
        let metadata = json!({"namespace": "shop", "name": "web", "labels": labels, "annotations": {RECORD: record}});
        leftover(&Arc::new(Object::from_manifest(resource, &json!({"metadata": metadata}))), None, context)
    }

    #[test]
    fn while_installed_only_a_policy_that_is_gone_from_the_cluster_and_the_ledger_counts() {
        let live = policies("MetadataPolicy", [("live", json!({"match": {"resources": ["pods"]}}))]);
        let ledger = Ledger([(PolicyId::new("MetadataPolicy", "withdrawing"), Default::default())].into());
        let labels = json!({"gone": "a", "live": "a", "withdrawing": "a"});

        let left = left_on("pods", labels, record(&["gone", "live", "withdrawing"]), &context(Some((live, ledger))));

        assert_eq!(left.records.edits, [(Key::annotation(RECORD), Some(record(&["live", "withdrawing"])))].into());
        assert_eq!(left.values.edits, [(Key::label("gone"), None)].into());
    }

    #[test]
    fn an_edited_label_and_one_that_a_service_selects_by_stay() {
        let labels = json!({"edited": "b", "plain": "a", "served": "a"});

        let left = left_on("pods", labels, record(&["edited", "plain", "served"]), &context(None));

        assert_eq!(left.records.edits, [(Key::annotation(RECORD), None)].into());
        assert_eq!(left.values.edits, [(Key::label("plain"), None)].into());
    }

    #[test]
    fn a_nodes_record_without_a_seal_names_nothing_to_remove() {
        let left = left_on("nodes", json!({"forged": "a"}), record(&["forged"]), &context(None));

        assert_eq!((left.records.edits.len(), left.values), (1, Removal::default()));
    }
}
