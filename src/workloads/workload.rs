//! Reads what matters for disruptions from a Deployment, StatefulSet or Rollout, and describes its Pods.

use std::sync::{Arc, LazyLock};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha1::{Digest, Sha1};

use crate::k8s::{
    Object, ObjectId, Objects, Operator, Owner, Paths, Requirement, ResourceName, Selector, StringMap, Strings,
};

/// The fields that [`Workload::read`] needs the cache to keep.
pub static WORKLOAD_PATHS: LazyLock<Paths> = LazyLock::new(|| {
    Paths::of(&[
        "spec.replicas",
        "spec.selector",
        "spec.template.metadata.labels",
        "spec.workloadRef",
        "status.readyReplicas",
    ])
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum WorkloadKind {
    #[serde(rename = "deployments.apps")]
    Deployment,
    #[serde(rename = "statefulsets.apps")]
    StatefulSet,
    #[serde(rename = "rollouts.argoproj.io")]
    Rollout,
}

impl WorkloadKind {
    pub const ALL: [Self; 3] = [Self::Deployment, Self::StatefulSet, Self::Rollout];

    pub fn of(resource: &ResourceName) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| *resource == kind.resource())
    }

    pub fn of_owner(owner: &Owner) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| owner.is(ResourceName::from(kind.resource()).group(), kind.name()))
    }

    pub fn resource(self) -> &'static str {
        match self {
            Self::Deployment => ResourceName::DEPLOYMENTS,
            Self::StatefulSet => ResourceName::STATEFUL_SETS,
            Self::Rollout => ResourceName::ROLLOUTS,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Deployment => "Deployment",
            Self::StatefulSet => "StatefulSet",
            Self::Rollout => "Rollout",
        }
    }

    /// Returns the key of a label that this kind's controller puts on every Pod, and no other kind's does.
    pub fn identifying_label(self) -> &'static str {
        match self {
            Self::Deployment => "pod-template-hash",
            Self::StatefulSet => "statefulset.kubernetes.io/pod-name",
            Self::Rollout => "rollouts-pod-template-hash",
        }
    }
}

/// A set of Pods that have the same controller and the same labels, so that no selector can distinguish them. A
/// workload's template is a group too, which stands for the Pods that are yet to be created.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodGroup {
    pub namespace: Arc<str>,
    pub source: PodSource,
    pub labels: StringMap,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PodSource {
    Template(ObjectId),
    /// The ReplicaSet with this uid controls the Pods.
    ReplicaSet(Arc<str>),
    /// The object with this uid, which is not a ReplicaSet, controls the Pods.
    Controller(Arc<str>),
    NoController,
}

impl PodGroup {
    pub fn of(pod: &Object) -> Self {
        let source = match pod.controller() {
            Some(owner) if owner.is("apps", "ReplicaSet") => PodSource::ReplicaSet(owner.uid.clone()),
            Some(owner) => PodSource::Controller(owner.uid.clone()),
            None => PodSource::NoController,
        };
        Self { namespace: pod.id.namespace.clone(), source, labels: pod.labels().clone() }
    }

    pub fn is_a_template(&self) -> bool {
        matches!(self.source, PodSource::Template(_))
    }
}

#[derive(Debug)]
pub struct Workload {
    pub object: Arc<Object>,
    pub kind: WorkloadKind,
    pub replicas: u32,
    pub is_ready: bool,
    /// The workload's selector, narrowed to Pods that have the identifying label of its kind. It is `None` if the
    /// workload's selector is empty or cannot be read.
    pub selector: Option<Selector>,
    pub template: Arc<PodGroup>,
    /// The Deployment from which a Rollout takes its template.
    pub reference: Option<ObjectId>,
}

/// The fields of a workload that [`WORKLOAD_PATHS`] names.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WorkloadManifest {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: Option<u32>,
    selector: Option<Selector>,
    template: Option<Template>,
    workload_ref: Option<Owner>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template {
    metadata: Option<TemplateMetadata>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TemplateMetadata {
    labels: Option<Strings>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    ready_replicas: u32,
}

impl Workload {
    /// `find` looks up the Deployment that a Rollout names in its `workloadRef`.
    pub fn read(object: &Arc<Object>, kind: WorkloadKind, find: impl Fn(&ObjectId) -> Option<Arc<Object>>) -> Self {
        let manifest = |object: &Object| {
            object.fields::<WorkloadManifest>().ok().filter(|_| object.kept.covers(&WORKLOAD_PATHS)).unwrap_or_default()
        };
        let WorkloadManifest { mut spec, status } = manifest(object);
        // Only a Rollout has a reference, and only to a Deployment, so references cannot form a circle.
        let reference =
            (spec.workload_ref.filter(|target| kind == WorkloadKind::Rollout && &*target.kind == "Deployment"))
                .map(|target| object.id.beside(ResourceName::DEPLOYMENTS, &target.name));
        if let Some(deployment) = reference.as_ref().and_then(find) {
            let referenced = manifest(&deployment).spec;
            spec.selector = spec.selector.filter(|selector| !selector.is_empty()).or(referenced.selector);
            spec.template = referenced.template;
        }
        let selector = spec.selector.filter(|selector| !selector.is_empty());
        let mut labels = spec.template.and_then(|template| template.metadata?.labels).unwrap_or_default();
        for Requirement { key, operator, values } in selector.iter().flat_map(Selector::requirements) {
            // The Pods must have the labels that the selector requires, even if the template is not known.
            if let (Operator::In, [value]) = (operator, &values[..]) {
                labels.entry(key.clone()).or_insert_with(|| value.clone());
            }
        }
        labels.insert(kind.identifying_label().into(), UNKNOWN_VALUE.into());
        let replicas = spec.replicas.unwrap_or(1);
        Self {
            object: object.clone(),
            kind,
            replicas,
            is_ready: status.ready_replicas >= replicas,
            selector: selector.map(|selector| selector.and([Requirement::exists(kind.identifying_label())])),
            template: Arc::new(PodGroup {
                namespace: object.id.namespace.clone(),
                source: PodSource::Template(object.id.clone()),
                labels: labels.into_iter().collect(),
            }),
            reference,
        }
    }

    /// Whether the workload has fewer than two replicas. A budget for it could only block drains.
    pub fn is_too_small(&self) -> bool {
        self.replicas < 2
    }

    pub fn id(&self) -> &ObjectId {
        &self.object.id
    }
}

/// In a template, this takes the place of a label value that is only chosen when a Pod is created. It is not a valid
/// label value, so no real label equals it.
pub const UNKNOWN_VALUE: &str = "?";

/// Under `selectPodsBy: ParentResourceHash`, each Pod has this label with the [`parent_hash`] of its workload.
pub const PARENT_HASH_LABEL: &str = "parent-resource-hash";

/// Returns the same hash of the workload's kind and name that pdb-controller uses.
pub fn parent_hash(workload: &Object) -> String {
    let hash = Sha1::digest(format!("{}-{}", workload.kind.api.kind, workload.id.name));
    hash.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Lists the Pods that the object with this uid controls, directly or through ReplicaSets or Jobs.
pub fn pods_of(objects: &dyn Objects, uid: &str) -> Vec<ObjectId> {
    let below = |resource: &str, uid: &str| objects.controlled_by(&resource.into(), uid);
    let between =
        [ResourceName::REPLICA_SETS, ResourceName::JOBS].into_iter().flat_map(|resource| below(resource, uid));
    between
        .map(|it| it.uid.clone())
        .chain([uid.into()])
        .flat_map(|uid| below(ResourceName::PODS, &uid))
        .map(|pod| pod.id.clone())
        .collect()
}
