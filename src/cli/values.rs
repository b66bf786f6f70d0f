//! The flags that several subcommands share, and the parsers of their values.

use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use kube::{Api, Client};

use crate::{
    features::placement::HubMode,
    k8s::{parse_duration, timed, validation::is_dns_label},
    policy::{ClusterValues, SystemNamespaces},
};

#[derive(clap::Args)]
pub struct PlacementArgs {
    /// Schedule Open Cluster Management's Placements, in place of its placement controller
    #[arg(long, env = "TRIMTAB_PLACEMENT")]
    placement: bool,
    /// The same on a hub without OCM, where Trimtab also sets the conditions of sets and the times of taints
    #[arg(long, env = "TRIMTAB_PLACEMENT_ALONE")]
    placement_alone: bool,
}

impl PlacementArgs {
    /// Returns the mode in which Placements are scheduled, or `None` if they are not.
    pub fn mode(&self) -> Option<HubMode> {
        self.placement_alone.then_some(HubMode::Standalone).or(self.placement.then_some(HubMode::WithOcm))
    }
}

#[derive(clap::Args)]
pub struct SystemNamespacesArgs {
    /// Policies leave these alone, besides kube-system, kube-node-lease and Trimtab's own. * stands for any text
    #[arg(long, env = "TRIMTAB_SYSTEM_NAMESPACES", value_name = "NAMES", value_delimiter = ',')]
    #[arg(default_value = "openshift,openshift-*,gke-gmp-system,gke-managed-*", value_parser = namespace_pattern)]
    system_namespaces: Vec<String>,
}

impl SystemNamespacesArgs {
    pub fn with_own(&self, own: String) -> SystemNamespaces {
        SystemNamespaces::new(own, self.system_namespaces.iter().filter(|it| !it.is_empty()))
    }
}

#[derive(clap::Args)]
pub struct ClusterValuesArgs {
    /// Templates see this value as cluster.NAME. Repeat the flag for each value
    #[arg(long, env = "TRIMTAB_CLUSTER_VALUE", value_name = "NAME=VALUE", value_parser = pair)]
    cluster_value: Vec<(String, String)>,
}

impl ClusterValuesArgs {
    pub fn values(&self) -> ClusterValues {
        Some(minijinja::Value::from_pairs(self.cluster_value.clone()))
    }

    /// Without the flag, these are the values of the installed Trimtab, if the user may read its Deployment.
    pub async fn or_installed(&self, client: &Client, namespace: &str) -> ClusterValues {
        if !self.cluster_value.is_empty() {
            return self.values();
        }
        let deployment = timed(Api::<Deployment>::namespaced(client.clone(), namespace).get("trimtab")).await.ok()?;
        let args = deployment.spec?.template.spec?.containers.into_iter().flat_map(|it| it.args).flatten();
        // The kubelet turns `$$` into `$`.
        let values = args.filter_map(|arg| pair(&arg.strip_prefix("--cluster-value=")?.replace("$$", "$")).ok());
        Self { cluster_value: values.collect() }.values()
    }
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

/// An empty pattern is allowed, because that is how an empty list is written.
fn namespace_pattern(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let is_valid = text.is_empty() || dns_label(&text.replace('*', "a")).is_ok();
    is_valid
        .then(|| text.into())
        .ok_or("write names of namespaces, in which * stands for any text, with commas between them")
}

/// Returns a parser for a duration in Go's syntax, from `least` to `most` seconds.
pub fn duration(least: u64, most: u64) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    move |text| {
        let advice = format!("write a duration such as 30s or 12h, from {least}s to {most}s");
        parse_duration(text).filter(|it| (least..=most).contains(&it.as_secs())).ok_or(advice)
    }
}

/// Parses the name of a Namespace or a Service, which must be a DNS label.
pub fn dns_label(text: &str) -> Result<String, &'static str> {
    is_dns_label(text).then(|| text.into()).ok_or("use 1 to 63 lowercase letters and digits, with \"-\" between them")
}
