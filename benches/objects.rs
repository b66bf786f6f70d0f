//! Generates a large cluster.
//! The controllers are stopped, so this module also writes the objects and statuses that they would have written.

use std::{fs, path::Path};

use axum::http::Request;
use futures::{StreamExt, stream};
use jiff::Timestamp;

use crate::{fixture::*, plane::User};

const CONCURRENT_WRITES: usize = 16;
pub const REPLICAS: usize = 10;

#[derive(Clone, Copy)]
pub struct Size {
    pub deployments: usize,
    pub namespaces: usize,
    pub nodes: usize,
}

/// Returns a Deployment whose admission review is about 5 kB on a create.
pub fn realistic_deployment(app: &str) -> Value {
    let labels = json!({"app": app, "app.kubernetes.io/part-of": "shop", "app.kubernetes.io/version": "1.4.2"});
    let env = (0..12).map(|number| json!({"name": format!("SETTING_{number}"), "value": format!("https://service-{number}.example.com/v1")}));
    let probe = json!({"httpGet": {"path": "/healthz", "port": 8080}});
    let container = json!({
        "name": "app", "image": format!("registry.example.com/shop/{app}:1.4.2"), "env": Vec::from_iter(env),
        "ports": [{"name": "http", "containerPort": 8080}], "readinessProbe": probe, "livenessProbe": probe,
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
    });
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let spec = json!({"replicas": REPLICAS, "selector": {"matchLabels": {"app": app}}, "template": template});
    json!({"metadata": {"labels": labels}, "spec": spec})
}

/// A minimal client that sends many writes concurrently.
pub struct Loader(kube::Client);

impl Loader {
    pub fn new(cluster: &Cluster, user: User) -> Self {
        Self(RUNTIME.block_on(cluster.plane.client(user)).unwrap())
    }

    pub fn each<T>(&self, items: impl IntoIterator<Item = T>, write: impl AsyncFn(T)) {
        RUNTIME.block_on(stream::iter(items).for_each_concurrent(CONCURRENT_WRITES, |item| write(item)));
    }

    pub async fn send(&self, method: &str, path: &str, body: &Value) -> String {
        let request = Request::builder().method(method).uri(path).header("content-type", "application/json");
        self.0.request_text(request.body(body.to_string().into()).unwrap()).await.unwrap()
    }

    /// Lists a collection in pages of 500, as kubectl does, and reads nothing of a page but its continue token.
    pub async fn list(&self, collection: &str) {
        let mut token = String::new();
        loop {
            let page = self.send("GET", &format!("{collection}?limit=500&continue={token}"), &NULL).await;
            let head = &page[..page.find(r#""items":"#).unwrap()];
            let Some((_, rest)) = head.split_once(r#""continue":""#) else { return };
            token = rest.split('"').next().unwrap().into();
        }
    }

    async fn create(&self, collection: &str, object: &str, body: Value, status: Option<Value>) -> Value {
        let mut created: Value =
            serde_json::from_str(&self.send("POST", collection, &manifest(object, body)).await).unwrap();
        if let Some(status) = status {
            created["status"] = status;
            created["metadata"]["resourceVersion"] = NULL;
            self.send("PUT", &format!("{collection}/{}/status", name(&created)), &created).await;
        }
        created
    }
}

fn owned_by(owner: &Value) -> Value {
    let (kind, uid) = (&owner["kind"], &owner["metadata"]["uid"]);
    json!({"metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": name(owner), "uid": uid, "controller": true}]}})
}

pub fn replica_set_of(deployment: &Value, hash: &str) -> Value {
    let hash = labelled(json!({"pod-template-hash": hash}));
    let set = with(realistic_deployment(name(deployment)), json!({"spec": {"template": hash}}));
    with(with(set, hash), owned_by(deployment))
}

pub fn pod_of(set: &Value) -> Value {
    with(set["spec"]["template"].clone(), owned_by(set))
}

/// Returns the objects of one kind in a directory of `examples`.
pub fn examples(directory: &str, kind: &str) -> Vec<Value> {
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(directory)).unwrap();
    files.map(|file| yaml(&fs::read_to_string(file.unwrap().path()).unwrap())).filter(|it| it["kind"] == kind).collect()
}

/// Returns a MetadataPolicy that labels the objects of this resource with the name of their Namespace.
pub fn team_label(resource: &str) -> Value {
    json!({"spec": {"match": {"resources": [resource]}, "labels": {"team": "{{ namespace.metadata.name }}"}}})
}

pub fn node(name: &str) -> Value {
    let labels = json!({
        "kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64",
        "node.kubernetes.io/instance-type": "large", "topology.kubernetes.io/zone": "a", "topology.kubernetes.io/region": "r",
    });
    let images = (0..30).map(|number| json!({"names": [format!("registry.example.com/shop/app-{number}@sha256:{number:064}")], "sizeBytes": 1}));
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}], "images": Vec::from_iter(images)});
    json!({"metadata": {"labels": labels}, "status": status})
}

impl Size {
    pub fn tenth(self) -> Self {
        Self { deployments: self.deployments / 10, namespaces: self.namespaces / 10, nodes: self.nodes / 10 }
    }

    pub fn namespace_of(self, number: usize) -> String {
        format!("team-{}", number % self.namespaces)
    }

    pub fn create_deployments(self, loader: &Loader) {
        loader.each(0..self.namespaces, async |number| {
            let namespace = self.namespace_of(number);
            loader.create("/api/v1/namespaces", &format!("Namespace/{namespace}"), json!({}), None).await;
            let accounts = format!("/api/v1/namespaces/{namespace}/serviceaccounts");
            loader.create(&accounts, "ServiceAccount/default", json!({}), None).await;
        });
        loader.each(0..self.deployments, async |number| {
            let (app, namespace) = (format!("app-{number}"), self.namespace_of(number));
            let status = json!({"observedGeneration": 1, "replicas": REPLICAS, "readyReplicas": REPLICAS});
            let deployments = format!("/apis/apps/v1/namespaces/{namespace}/deployments");
            loader.create(&deployments, &format!("Deployment/{app}"), realistic_deployment(&app), Some(status)).await;
        });
    }

    pub fn create_nodes(self, loader: &Loader) {
        loader.each((0..self.nodes).map(|number| format!("worker-{number}")), async |name| {
            loader.create("/api/v1/nodes", &format!("Node/{name}"), node(&name), None).await;
        });
    }

    /// Creates a ReplicaSet and its running Pods for each Deployment.
    pub fn create_pods(self, loader: &Loader) {
        loader.each(0..self.deployments, async |number| {
            let (app, namespace) = (format!("app-{number}"), self.namespace_of(number));
            let apps = format!("/apis/apps/v1/namespaces/{namespace}");
            let deployment = serde_json::from_str(&loader.send("GET", &format!("{apps}/deployments/{app}"), &NULL).await).unwrap();
            let body = replica_set_of(&deployment, &format!("{number:010x}"));
            let set = loader.create(&format!("{apps}/replicasets"), &format!("ReplicaSet/{app}-set"), body, None).await;
            for replica in 0..REPLICAS {
                let serial = number * REPLICAS + replica;
                let pod = with(pod_of(&set), json!({"spec": {"nodeName": format!("worker-{}", serial % self.nodes)}}));
                let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": Timestamp::from_second(serial as i64).unwrap()});
                let status = json!({"phase": "Running", "qosClass": "Burstable", "conditions": [ready]});
                let pods = format!("/api/v1/namespaces/{namespace}/pods");
                loader.create(&pods, &format!("Pod/{app}-{number:010x}-{replica:05}"), pod, Some(status)).await;
            }
        });
    }
}
