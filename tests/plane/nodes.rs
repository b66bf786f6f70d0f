//! Registers the three Nodes that every control plane starts with.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, api::PostParams};
use serde_json::json;

const NAMES: [&str; 3] = ["node-1", "node-2", "node-3"];

pub async fn register(client: &Client) -> Result<()> {
    let nodes = Api::all(client.clone());
    for name in NAMES {
        nodes
            .create(&PostParams::default(), &ready_node(name)?)
            .await
            .with_context(|| format!("registering {name}"))?;
    }
    Ok(())
}

/// Fails while any of the Nodes has a taint. A new Node has a not-ready taint until the controller manager removes it.
pub async fn ensure_untainted(client: &Client) -> Result<()> {
    let nodes = Api::<Node>::all(client.clone());
    for name in NAMES {
        let taints = nodes.get(name).await?.spec.and_then(|spec| spec.taints);
        ensure!(taints.is_none(), "{name} still has {taints:?}");
    }
    Ok(())
}

/// Returns a Ready Node with enough capacity for any test. It has no address, so the API server cannot connect to it.
fn ready_node(name: &str) -> serde_json::Result<Node> {
    let now = Timestamp::now();
    serde_json::from_value(json!({
        "metadata": {
            "name": name,
            "labels": { "kubernetes.io/hostname": name, "kubernetes.io/os": "linux" },
        },
        "status": {
            "capacity": { "cpu": "1000", "memory": "4Ti", "ephemeral-storage": "4Ti", "pods": "10000" },
            "conditions": [{
                "type": "Ready",
                "status": "True",
                "reason": "KubeletReady",
                "lastHeartbeatTime": now,
                "lastTransitionTime": now,
            }],
        },
    }))
}
