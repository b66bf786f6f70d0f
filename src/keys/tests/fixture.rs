//! A fake cluster that decides on a manifest under some MetadataPolicies, and applies the resulting patch.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::policy::SystemNamespaces;
use crate::{
    k8s::{Object, patch},
    keys::{
        decision::Decision,
        input::Input,
        phase::{Holds, Phase},
    },
    ledger::Ledger,
    policy::{Category, Policies, api::RECORD},
    policy_set::PolicySet,
    testing,
    testing::{NOW, controlled_by, decide_keys, object, with},
};

/// A policy's name and its spec. The fixture fills in `match.resources`.
pub type Named<'a> = (&'a str, Value);

pub struct Cluster {
    policy_set: PolicySet,
    around: Vec<Arc<Object>>,
}

impl Cluster {
    pub fn new(policies: &[Named]) -> Self {
        Self { policy_set: PolicySet::new(0, Policies::default(), Ledger::default(), &[].into()), around: Vec::new() }
            .then(policies)
    }

    pub fn of(spec: Value) -> Self {
        Self::new(&[("p", spec)])
    }

    /// Returns the same cluster with other policies. The keys of the policies that are gone are withdrawn.
    pub fn then(&self, policies: &[Named]) -> Self {
        let anything = json!({"match": {"resources": ["configmaps", "namespaces", "nodes", "pods", "replicasets.apps", "secrets"]}});
        let policies = testing::policies(
            "MetadataPolicy",
            policies.iter().map(|(name, spec)| (*name, with(anything.clone(), spec.clone()))),
        );
        let withdrawn = self.policy_set.ledger.0.keys().filter(|id| policies.meta(id).is_none()).cloned().collect();
        Self {
            policy_set: PolicySet::new(1, policies, self.policy_set.ledger.clone(), &withdrawn),
            around: self.around.clone(),
        }
    }

    /// Returns the same cluster with only this policy, which waits for approval if it has `maxChanges`.
    pub fn then_unapproved(&self, name: &str, spec: Value) -> Self {
        let spec = with(json!({"match": {"resources": ["configmaps"]}}), spec);
        let manifest = json!({"kind": "MetadataPolicy", "metadata": {"name": name}, "spec": spec});
        let policy = Object::from_manifest("metadatapolicies.trimtab.dev", &manifest);
        let (mut policies, ledger) = (testing::policies_of([]), self.policy_set.ledger.clone());
        policies.update(&policy.id, Some(&policy), &SystemNamespaces::around("trimtab-system"));
        let withdrawn = ledger.0.keys().cloned().collect();
        Self { policy_set: PolicySet::new(1, policies, ledger, &withdrawn), around: self.around.clone() }
    }

    /// Adds an object that decisions can look up, such as a Namespace.
    pub fn knowing(mut self, manifest: &Value) -> Self {
        self.around.insert(0, object(manifest));
        self
    }

    pub fn admit(&self, manifest: &Value) -> Outcome {
        self.decide(manifest, Phase::Admission { stored: None, by_kubelet: false })
    }

    pub fn repair(&self, manifest: &Value) -> Outcome {
        self.decide(manifest, Phase::Repair { holds: &Holds::new() })
    }

    pub fn decide(&self, manifest: &Value, phase: Phase) -> Outcome {
        let object = object(manifest);
        let input = Input::gather(&object, &self.policy_set, NOW, |id| {
            self.around.iter().find(|other| other.id == *id).cloned()
        });
        let decision = decide_keys(&input, &self.policy_set, phase);
        let mut manifest = manifest.clone();
        json_patch::patch(&mut manifest, &patch::operations(&object, &decision.edits)).expect("the patch applies");
        Outcome { manifest, decision }
    }
}

/// A decision, and the manifest with its patch applied.
pub struct Outcome {
    pub manifest: Value,
    pub decision: Decision,
}

impl Outcome {
    pub fn label(&self, name: &str) -> Option<&str> {
        self.manifest["metadata"]["labels"][name].as_str()
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.manifest["metadata"]["annotations"][name].as_str()
    }

    pub fn has_record(&self) -> bool {
        self.annotation(RECORD).is_some()
    }

    pub fn is_quiet(&self) -> bool {
        self.decision.edits.is_empty()
    }

    /// Returns the messages of the findings in this category, one on each line.
    pub fn messages(&self, category: Category) -> String {
        let findings = self.decision.findings.iter().filter(|finding| finding.category == category);
        findings.map(|finding| &*finding.message).collect::<Vec<_>>().join("\n")
    }
}

pub fn config_map(labels: Value) -> Value {
    labelled(json!({"kind": "ConfigMap", "metadata": {"name": "web", "namespace": "shop"}}), labels)
}

pub fn namespace(labels: Value) -> Value {
    labelled(json!({"kind": "Namespace", "metadata": {"name": "shop"}}), labels)
}

pub fn replica_set(selector: Value) -> Value {
    let metadata = json!({"name": "web-1", "namespace": "shop", "uid": "set"});
    json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata, "spec": {"selector": selector}})
}

/// Returns a Pod that [`replica_set`] controls.
pub fn pod(labels: Value) -> Value {
    let owners = controlled_by(&replica_set(json!({})));
    with(config_map(labels), json!({"kind": "Pod", "metadata": {"ownerReferences": owners}}))
}

/// Merges labels into the manifest. A null value removes one label, and null in place of the map removes all.
pub fn labelled(manifest: Value, labels: Value) -> Value {
    with(manifest, json!({"metadata": {"labels": labels}}))
}

pub fn annotated(manifest: Value, annotations: Value) -> Value {
    with(manifest, json!({"metadata": {"annotations": annotations}}))
}

/// Adds the entry in `managedFields` that a server-side apply of this label would leave.
pub fn declared(manifest: Value, label: &str) -> Value {
    let fields = json!({"f:metadata": {"f:labels": {format!("f:{label}"): {}}}});
    with(
        manifest,
        json!({"metadata": {"managedFields": [{"manager": "helm", "operation": "Apply", "fieldsV1": fields}]}}),
    )
}
