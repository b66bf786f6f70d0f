//! The common built-in kinds, for telling a user which one they have misspelt.

use super::object::ResourceName;

/// Each row has a kind, its resource, and its short name if it has one.
const KINDS: [(&str, &str, &str); 28] = [
    ("ClusterRole", "clusterroles.rbac.authorization.k8s.io", ""),
    ("ClusterRoleBinding", "clusterrolebindings.rbac.authorization.k8s.io", ""),
    ("ConfigMap", "configmaps", "cm"),
    ("CronJob", "cronjobs.batch", "cj"),
    ("CustomResourceDefinition", "customresourcedefinitions.apiextensions.k8s.io", "crd"),
    ("DaemonSet", "daemonsets.apps", "ds"),
    ("Deployment", "deployments.apps", "deploy"),
    ("HorizontalPodAutoscaler", "horizontalpodautoscalers.autoscaling", "hpa"),
    ("Ingress", "ingresses.networking.k8s.io", "ing"),
    ("Job", "jobs.batch", ""),
    ("LimitRange", "limitranges", "limits"),
    ("Namespace", "namespaces", "ns"),
    ("NetworkPolicy", "networkpolicies.networking.k8s.io", "netpol"),
    ("Node", "nodes", "no"),
    ("PersistentVolume", "persistentvolumes", "pv"),
    ("PersistentVolumeClaim", "persistentvolumeclaims", "pvc"),
    ("Pod", "pods", "po"),
    ("PodDisruptionBudget", "poddisruptionbudgets.policy", "pdb"),
    ("PriorityClass", "priorityclasses.scheduling.k8s.io", "pc"),
    ("ReplicaSet", "replicasets.apps", "rs"),
    ("ResourceQuota", "resourcequotas", "quota"),
    ("Role", "roles.rbac.authorization.k8s.io", ""),
    ("RoleBinding", "rolebindings.rbac.authorization.k8s.io", ""),
    ("Secret", "secrets", ""),
    ("Service", "services", "svc"),
    ("ServiceAccount", "serviceaccounts", "sa"),
    ("StatefulSet", "statefulsets.apps", "sts"),
    ("StorageClass", "storageclasses.storage.k8s.io", "sc"),
];

/// Returns the kind and the resource that a kind in any case, a plural or a short name stands for.
pub fn built_in(word: &str) -> Option<(&'static str, &'static str)> {
    let is_it = |(kind, resource, short): &(&str, &str, &str)| {
        kind.eq_ignore_ascii_case(word)
            || resource.split('.').next() == Some(word)
            || !word.is_empty() && *short == word
    };
    KINDS.into_iter().find(is_it).map(|(kind, resource, _)| (kind, resource))
}

/// Returns a "did you mean" message if the name resembles a built-in resource. A name whose group has a dot gets none,
/// because it may belong to a CRD.
pub fn misspelling(resource: &ResourceName) -> Option<String> {
    let group = resource.group().strip_prefix("v1.").unwrap_or(resource.group());
    let (_, meant) = built_in(resource.plural()).filter(|(_, meant)| resource != meant && !group.contains('.'))?;
    Some(format!("there is no resource {resource}; did you mean {meant}?"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_that_no_crd_could_have_is_misspelt() {
        for name in ["deployments", "deployment", "deploy", "deployments.app", "deployment.apps", "deployments.v1.apps"]
        {
            assert!(misspelling(&name.into()).unwrap().ends_with("did you mean deployments.apps?"), "{name}");
        }
        for name in ["deployments.apps", "pods", "services.serving.knative.dev", "widgets"] {
            assert_eq!(misspelling(&name.into()), None, "{name}");
        }
    }
}
