//! Tests Trimtab as the chart runs it. The tests cause faults while a user keeps writing.

mod certificates;
mod chart;
mod helm;
mod leadership;
mod listeners;
mod monitoring;
mod outages;
mod platforms;
mod pods;
mod restarts;
mod secret_path;
mod soak;

use std::ops::Deref;

use self::pods::Pods;
use crate::{fixture::*, plane::free_port};

const POLICY: &str = "MetadataPolicy/team";
const SECRET: &str = "Secret/trimtab-tls";

/// An installation with the chart's Service and webhook configuration, its Pods as local processes, and the policy that
/// labels the Services of a [`Stream`].
struct Production {
    pods: Pods,
    cluster: Cluster,
}

impl Deref for Production {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Production {
    fn running() -> Self {
        Self::on(Cluster::stopped(), json!({}))
    }

    fn on(cluster: Cluster, values: Value) -> Self {
        let values = with(values, json!({"service": {"port": free_port()}}));
        let objects = crate::fixture::chart::render(&cluster.plane, &values);
        let find = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap().clone();
        cluster.within(OWN_NAMESPACE).apply("Service/trimtab", find("Service"));
        cluster.apply(CONFIGURATION, find("MutatingWebhookConfiguration"));
        let pods = Pods::start(&cluster, &find("Deployment"));
        cluster.policy(POLICY, "{match: {resources: [services]}, labels: {team: blue}}");
        Self { pods, cluster }
    }

    fn own(&self) -> Api {
        self.within(OWN_NAMESPACE)
    }

    /// Returns the path at which the API server is told to call.
    fn path(&self) -> String {
        self.get(CONFIGURATION)["webhooks"][1]["clientConfig"]["service"]["path"].as_str().unwrap().into()
    }

    fn holder(&self) -> Value {
        self.own().get("Lease/trimtab")["spec"]["holderIdentity"].take()
    }
}
