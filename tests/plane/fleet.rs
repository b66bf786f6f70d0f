//! Generates a fleet for placement: ManagedClusters of several sizes in one set, and Placements that select from them.

use anyhow::{Context, Result};
use axum::http::Request;
use futures::{StreamExt, TryStreamExt, stream};
use kube::Client;
use serde_json::{Value, json};

const GROUP: &str = "cluster.open-cluster-management.io";
const SET: &str = "fleet";
const CONCURRENT_WRITES: usize = 8;

/// The size of a generated fleet. Cluster `n` is named `cluster-000n` and has `4 + n % 29` CPUs. Nine clusters in ten
/// have the label `tier=production`. Placement `n` is named `placement-000n`. It selects production clusters, and adds
/// a preference for more CPUs to the default prioritizers.
pub struct Fleet<'a> {
    /// The namespace of the Placements. The namespace and the CRDs must already exist.
    pub namespace: &'a str,
    pub clusters: usize,
    pub placements: usize,
    /// The number of clusters that each Placement asks for.
    pub clusters_each: usize,
}

impl Fleet<'_> {
    /// `more` is merged into each Placement.
    pub async fn create(&self, client: &Client, more: &Value) -> Result<()> {
        let within = format!("namespaces/{}/", self.namespace);
        create(client, "v1beta2", "", "ManagedClusterSet", json!({"metadata": {"name": SET}})).await?;
        let binding = json!({"metadata": {"name": SET}, "spec": {"clusterSet": SET}});
        create(client, "v1beta2", &within, "ManagedClusterSetBinding", binding).await?;
        each(self.clusters, |number| create_cluster(client, number)).await?;
        each(self.placements, |number| create(client, "v1beta1", &within, "Placement", self.placement(number, more)))
            .await
    }

    fn placement(&self, number: usize, more: &Value) -> Value {
        let mut placement = json!({
            "metadata": {"name": format!("placement-{number:04}")},
            "spec": {
                "numberOfClusters": self.clusters_each,
                "predicates": [{"requiredClusterSelector": {"labelSelector": {"matchLabels": {"tier": "production"}}}}],
                "prioritizerPolicy": {"configurations": [{"scoreCoordinate": {"builtIn": "ResourceAllocatableCPU"}}]},
            },
        });
        json_patch::merge(&mut placement, more);
        placement
    }
}

async fn each<T, F: Future<Output = Result<T>>>(count: usize, make: impl Fn(usize) -> F) -> Result<()> {
    stream::iter(1..=count).map(make).buffer_unordered(CONCURRENT_WRITES).try_for_each(async |_| Ok(())).await
}

async fn create_cluster(client: &Client, number: usize) -> Result<Value> {
    let name = format!("cluster-{number:04}");
    let tier = if number.is_multiple_of(10) { "staging" } else { "production" };
    let labels = json!({format!("{GROUP}/clusterset"): SET, "tier": tier, "region": format!("region-{}", number % 7)});
    let manifest = json!({"metadata": {"name": name, "labels": labels}, "spec": {"hubAcceptsClient": true}});
    let mut cluster = create(client, "v1", "", "ManagedCluster", manifest).await?;
    let resources = json!({"cpu": (4 + number % 29).to_string(), "memory": format!("{}Gi", 16 + number % 113)});
    cluster["status"] = json!({"allocatable": resources, "capacity": resources, "version": {"kubernetes": "v1.34.3"}});
    send(client, "PUT", &format!("v1/managedclusters/{name}/status"), cluster).await
}

async fn create(client: &Client, version: &str, within: &str, kind: &str, mut manifest: Value) -> Result<Value> {
    (manifest["apiVersion"], manifest["kind"]) = (format!("{GROUP}/{version}").into(), kind.into());
    send(client, "POST", &format!("{version}/{within}{}s", kind.to_lowercase()), manifest).await
}

async fn send(client: &Client, method: &str, path: &str, body: Value) -> Result<Value> {
    let request = Request::builder().method(method).uri(format!("/apis/{GROUP}/{path}"));
    let request = request.header("content-type", "application/json").body(body.to_string().into())?;
    client.request(request).await.with_context(|| format!("{method} {path}"))
}
