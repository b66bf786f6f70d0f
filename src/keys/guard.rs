//! The changes that must not be made, whatever a policy says.

use serde::{Deserialize, de::IgnoredAny};

use super::{
    input::Input,
    phase::{Hold, Phase},
    record::Origin,
};
use crate::{
    k8s::{Digest, Field, Key, Object, Paths, ResourceName, Selector, validation},
    policy::{Cause, Related},
};

/// Kubernetes validates these annotations against the rest of the object, or forbids changing them.
/// Only repairs set them, because a refusal at admission would fail someone else's write.
const VALIDATED_ANNOTATIONS: [&str; 17] = [
    "apf.kubernetes.io/",
    "api-approved.kubernetes.io",
    "autoscaling.alpha.kubernetes.io/",
    "container.apparmor.security.beta.kubernetes.io/",
    "container.seccomp.security.alpha.kubernetes.io/",
    "controller.kubernetes.io/pod-deletion-cost",
    "deprecated.daemonset.template.generation",
    "deprecated.deployment.rollback.to",
    "kubernetes.io/config.mirror",
    "kubernetes.io/ingress.class",
    "kubernetes.io/service-account.",
    "scheduler.alpha.kubernetes.io/",
    "seccomp.security.alpha.kubernetes.io/",
    "service.beta.kubernetes.io/load-balancer-source-ranges",
    "service.kubernetes.io/topology-",
    "volume.beta.kubernetes.io/mount-options",
    "volume.beta.kubernetes.io/storage-class",
];

/// A controller reads a Pod's revision or index from these labels, and replaces a Pod that has another value.
const CONTROLLERS_LABELS: [&str; 6] = [
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/job-completion-index",
    "controller-revision-hash",
    "pod-template-generation",
    "pod-template-hash",
    "statefulset.kubernetes.io/pod-name",
];

/// The labels in Kubernetes' own domains that NodeRestriction lets a kubelet set, besides two prefixes.
const KUBELETS_LABELS: [&str; 10] = [
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

/// Why a change is not made.
pub(super) enum Veto {
    /// A later repair will make the change, so there is nothing to report.
    Later,
    /// Another controller keeps reverting the key.
    Contested,
    /// The change would be refused, for this reason.
    Impossible(String),
    /// The API server has refused the change, with this message.
    Refused(String),
    /// The change is held back. The text says what it would do.
    Held(Cause, String),
}

/// Whether no policy may touch the object. That holds while it is being deleted, and if a controller copies its
/// labels or annotations from another object.
pub fn is_left_alone(object: &Object) -> bool {
    object.deleting
        || match object.id.resource.as_str() {
            ResourceName::REPLICA_SETS | "controllerrevisions.apps" | "endpointslices.discovery.k8s.io" => {
                object.controller().is_some()
            }
            "endpoints" => are_managed_endpoints(object),
            _ => false,
        }
}

/// The label came with Kubernetes 1.33. Before that only `managedFields` tells, and is empty while the controller has
/// nothing to write.
fn are_managed_endpoints(endpoints: &Object) -> bool {
    let managers = &endpoints.managers;
    endpoints.labels().contains_key("endpoints.kubernetes.io/managed-by")
        || managers.includes_controller_manager
        || endpoints.created.is_some() && managers.entries == usize::from(managers.repair_entry.is_some())
}

pub(super) struct Guard<'a> {
    input: &'a Input<'a>,
    phase: Phase<'a>,
    controllers_selector: Option<Selector>,
}

impl<'a> Guard<'a> {
    pub fn new(input: &'a Input, phase: Phase<'a>) -> Self {
        Self { input, phase, controllers_selector: selector_of(&input.controller) }
    }

    /// Returns the reason if changing this label could orphan or restart the Pod. `origin` says how Trimtab owns
    /// the key, or is about to.
    pub fn pinned_because(&self, key: &Key, origin: Origin) -> Option<&'static str> {
        if key.field != Field::Label || matches!(self.input.controller, Related::Absent) {
            return None;
        }
        let came_with_it = self.input.object.get(key).is_some() && !origin.is_added();
        match &self.controllers_selector {
            _ if CONTROLLERS_LABELS.contains(&&*key.name) => Some("the Pod's controller depends on it"),
            // Even adding a label can orphan the Pod, if the selector uses NotIn or DoesNotExist.
            Some(selector) => selector.mentions(&key.name).then_some("the Pod's controller selects by it"),
            None => came_with_it.then_some("the Pod came with it, and its controller's selector is not known"),
        }
    }

    /// Returns the reason if the key must not get this value. `value` is `None` for a removal.
    pub fn veto(&self, key: &Key, value: Option<&str>, allow_disruption: bool) -> Option<Veto> {
        let disruption = self.input.disruptions.iter().find(|it| it.key == *key && !allow_disruption);
        if let Some(it) = disruption.filter(|_| value.is_some() || key.field != Field::Taint) {
            return Some(Veto::Held(it.cause, it.message.clone()));
        }
        if self.input.is_a_namespace()
            && key.field == Field::Label
            && value.is_some_and(|value| breaks_pod_security(&key.name, value))
        {
            return Some(Veto::Impossible("Pod Security admission does not accept this label with this value".into()));
        }
        if value.is_none() && self.input.relied_on.contains(key) {
            return Some(Veto::Later);
        }
        match self.phase {
            Phase::Admission { by_kubelet, stored } => {
                let is_a_node = self.input.object.id.resource == ResourceName::NODES;
                let must_wait = match (value, key.field) {
                    (None, _) => self.input.object.get(key).is_some(),
                    (_, Field::Annotation) => VALIDATED_ANNOTATIONS.iter().any(|prefix| key.name.starts_with(prefix)),
                    // NodeRestriction lets a kubelet register with taints, and never change them.
                    (_, Field::Taint) => by_kubelet && stored.is_some(),
                    (_, Field::Label) => by_kubelet && is_a_node && !kubelet_may_set(&key.name),
                };
                must_wait.then_some(Veto::Later)
            }
            Phase::Repair { holds } => match holds.get(key)? {
                Hold::Contested => Some(Veto::Contested),
                Hold::Refused { value: refused, cause } => {
                    (*refused == value.map(Digest::of)).then(|| Veto::Refused(cause.clone()))
                }
            },
        }
    }
}

/// Returns the selector of a Pod's controller, if the cache has kept it.
fn selector_of(controller: &Related) -> Option<Selector> {
    #[derive(Default, Deserialize)]
    struct Spec {
        selector: Option<Selector>,
    }
    let Related::Known(controller) = controller else { return None };
    let is_kept = controller.kept.get("spec")?.get("selector")? == &Paths::Whole;
    let (Spec { selector }, IgnoredAny) = controller.spec_and_status();
    selector.filter(|_| is_kept)
}

/// Whether the NodeRestriction admission plugin lets a kubelet set this label on its Node.
fn kubelet_may_set(label: &str) -> bool {
    let is_under = |domain| validation::is_under(label, domain);
    !(is_under("kubernetes.io") || is_under("k8s.io"))
        || is_under("kubelet.kubernetes.io")
        || is_under("node.kubernetes.io")
        || KUBELETS_LABELS.contains(&label)
}

/// Whether Pod Security admission would refuse this label on a Namespace. Such labels are checked here and not left
/// to a repair, because a Namespace needs them before its first Pod.
fn breaks_pod_security(label: &str, value: &str) -> bool {
    let is_version = |minor: &str| minor.parse::<u32>().is_ok_and(|number| number.to_string() == minor);
    match label.strip_prefix("pod-security.kubernetes.io/") {
        None => false,
        Some("enforce" | "audit" | "warn") => !matches!(value, "privileged" | "baseline" | "restricted"),
        Some("enforce-version" | "audit-version" | "warn-version") => {
            value != "latest" && !value.strip_prefix("v1.").is_some_and(is_version)
        }
        Some(_) => true,
    }
}
