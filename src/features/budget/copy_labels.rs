//! Chooses which of a workload's labels its budget gets.

use wildmatch::WildMatch;

use crate::{
    k8s::validation::is_under,
    workloads::{MADE_BY_PDB_CONTROLLER, MANAGED_BY},
};

/// Deployment tools recognise their own objects by these labels and by labels in these domains. They are never
/// copied, because the tool would prune a budget that had one.
const TRACKING_LABELS: [&str; 3] = ["app.kubernetes.io/instance", MANAGED_BY.0, MADE_BY_PDB_CONTROLLER.0];
const TRACKING_DOMAINS: [&str; 12] = [
    "addonmanager.kubernetes.io",
    "applyset.kubernetes.io",
    "argocd.argoproj.io",
    "fluxcd.io",
    "helm.sh",
    "kapp.k14s.io",
    "kluctl.io",
    "kubecfg.ksonnet.io",
    // Rancher Fleet, k3s and RKE2 use this one.
    "objectset.rio.cattle.io",
    "operator.istio.io",
    "qbec.io",
    "tanka.dev",
];

/// A policy's `copyLabels`.
#[derive(Debug)]
pub struct CopyLabels {
    included: Vec<WildMatch>,
    excluded: Vec<WildMatch>,
}

impl CopyLabels {
    pub fn new(globs: Option<&[String]>) -> Self {
        let all = || globs.into_iter().flatten();
        let mut included = Vec::from_iter(all().filter(|glob| !glob.starts_with('!')).map(|glob| WildMatch::new(glob)));
        // A list that has only exclusions starts from all labels.
        if included.is_empty() && globs.is_none_or(|globs| !globs.is_empty()) {
            included.push(WildMatch::new("*"));
        }
        Self { included, excluded: all().filter_map(|glob| glob.strip_prefix('!')).map(WildMatch::new).collect() }
    }

    pub fn includes(&self, key: &str) -> bool {
        let matches = |globs: &[WildMatch]| globs.iter().any(|glob| glob.matches(key));
        let is_tracking = TRACKING_LABELS.contains(&key) || TRACKING_DOMAINS.iter().any(|it| is_under(key, it));
        matches(&self.included) && !matches(&self.excluded) && !is_tracking
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn copied(globs: Option<&[&str]>) -> Vec<&'static str> {
        let globs = globs.map(|globs| Vec::from_iter(globs.iter().map(ToString::to_string)));
        let labels = ["app", "example.com/team", "objectset.rio.cattle.io/hash", "tanka.dev/environment"];
        labels.into_iter().filter(|key| CopyLabels::new(globs.as_deref()).includes(key)).collect()
    }

    #[test]
    fn globs_choose_among_the_labels_that_no_known_tool_prunes_by() {
        assert_eq!(copied(None), ["app", "example.com/team"]);
        assert_eq!(copied(Some(&["*"])), ["app", "example.com/team"]);
        assert_eq!(copied(Some(&["example.com/*", "tanka.dev/*"])), ["example.com/team"]);
        assert_eq!(copied(Some(&["!example.com/*"])), ["app"]);
        assert_eq!(copied(Some(&[])), [""; 0]);
    }
}
