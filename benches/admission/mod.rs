//! Compares Trimtab's webhook with one that answers with a fixed patch, and with the API server's own mutation.

pub mod fixed_patch;
pub mod latency;
pub mod throughput;
mod writes;

use std::{fs, path::PathBuf};

use base64::prelude::*;

use self::writes::{Write, defaults};
use crate::{
    fixture::*,
    measure::*,
    objects::{pod_of, realistic_deployment, replica_set_of},
    plane::{Process, free_port},
};

/// Each of these namespaces has a different kind of admission, and `nobody` has none.
const NAMESPACES: [&str; 4] = ["nobody", "baseline", "built-in", "trimtab"];

/// Trimtab and the baseline webhook, which share a certificate. Each is called only for the namespace with its name.
struct Rivals {
    trimtab: Replica,
    baseline: Process,
    baseline_url: String,
    dir: PathBuf,
    cluster: Cluster,
}

fn only_in(namespace: &str) -> Value {
    json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}})
}

impl Rivals {
    fn start() -> Self {
        let (cluster, port) = (bare_cluster(), free_port());
        let (dir, pair) =
            (cluster.plane.dir().join("tls"), rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
        fs::create_dir(&dir).unwrap();
        for (file, text) in
            [("tls.crt", pair.cert.pem()), ("ca.crt", pair.cert.pem()), ("tls.key", pair.signing_key.serialize_pem())]
        {
            fs::write(dir.join(file), text).unwrap();
        }
        for namespace in NAMESPACES {
            // Two of the example policies select by these labels.
            cluster.create(&format!("Namespace/{namespace}"), labelled(json!({"egress": "proxy", "capacity": "spot"})));
            cluster.within(namespace).create("ServiceAccount/default", json!({}));
        }
        let baseline = fixed_patch::spawn(port, &dir);
        let trimtab = spawn(&cluster, cluster.webhook_port, &["--tls-dir", dir.to_str().unwrap()]).await_ready();
        let rivals = Self { trimtab, baseline, baseline_url: format!("https://127.0.0.1:{port}"), dir, cluster };
        rivals.add_policy("defaults", json!({"namespaceSelector": only_in("trimtab")}));
        rivals.await_admission(Write::Create, "trimtab");
        for namespace in NAMESPACES.map(|namespace| rivals.cluster.within(namespace)) {
            let web = namespace.create("Deployment/web", realistic_deployment("web"));
            namespace.create("ReplicaSet/web", replica_set_of(&web, "5f7c9d8b6"));
        }
        rivals
    }

    fn add_policy(&self, name: &str, selectors: Value) {
        let matching = with(selectors, json!({"resources": ["deployments.apps"]}));
        self.cluster
            .create(&format!("MetadataPolicy/{name}"), json!({"spec": {"match": matching, "labels": defaults()}}));
    }

    /// Has the API server call this path of the baseline for such writes in the namespace.
    fn register(&self, name: &str, path: &str, write: Write, namespace: &str) {
        let bundle = BASE64_STANDARD.encode(fs::read(self.dir.join("ca.crt")).unwrap());
        let webhook = json!({
            "name": "baseline.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": {"url": format!("{}{path}", self.baseline_url), "caBundle": bundle},
            "namespaceSelector": only_in(namespace), "rules": write.rules(),
        });
        self.cluster.create(&format!("MutatingWebhookConfiguration/{name}"), json!({"webhooks": [webhook]}));
    }

    /// Returns a function that makes the write as a dry run, and returns the admitted object.
    fn dry_run(&self, write: Write, namespace: &str) -> impl Fn() -> Value + use<> {
        let api = self.cluster.within(namespace);
        let (method, target, body) = match write {
            Write::Create => ("POST", "Deployment?dryRun=All", manifest("Deployment/new", realistic_deployment("new"))),
            Write::Update => {
                let scaled = json!({"metadata": {"resourceVersion": null}, "spec": {"replicas": 3}});
                ("PUT", "Deployment/web?dryRun=All", with(api.get("Deployment/web"), scaled))
            }
            Write::Pod => {
                let mut pod = manifest("Pod/new", pod_of(&api.get("ReplicaSet/web")));
                let sidecars = [("proxy", "ghcr.io/example/proxy:2.1"), ("logs", "example/logs:3.0")];
                let sidecars = sidecars.map(|(name, image)| json!({"name": name, "image": image}));
                pod["spec"]["containers"].as_array_mut().unwrap().extend(sidecars);
                ("POST", "Pod?dryRun=All", pod)
            }
        };
        move || api.call(method, target, "json", &body).unwrap()
    }

    fn await_admission(&self, write: Write, namespace: &str) {
        until(self.dry_run(write, namespace), |admitted| write.has_defaults(admitted));
    }
}
