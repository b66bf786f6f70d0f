//! Measures the webhook's throughput under wrk, and the time that it adds to a write.

use std::{fs, path::PathBuf, process::Command};

use base64::prelude::*;
use serde_json::Map;

use crate::{
    fixed_patch,
    fixture::*,
    measure::*,
    objects::realistic_deployment,
    plane::{Process, free_port},
};

const ROUNDS: usize = 5;
const CREATES: usize = 1500;
/// Each of these namespaces has a different kind of admission, and `nobody` has none.
const NAMESPACES: [&str; 5] = ["nobody", "baseline", "lookalike", "built-in", "trimtab"];
const PATCHED: &str = "trimtab_admissions_total{outcome=\"patched\"}";
const WRK_SCRIPT: &str = r#"
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.body = io.open("review.json"):read("*a")
function done(run, latency)
  local e = run.errors
  print(run.requests, run.duration, latency:percentile(99), e.connect + e.read + e.write + e.status + e.timeout)
end"#;

pub fn defaults() -> Map<String, Value> {
    (0..10).map(|number| (format!("default-{number}"), json!(format!("value-{number}")))).collect()
}

/// Trimtab and the baseline webhook, which share a certificate. Each is called only for the namespace with its name.
struct Rivals {
    trimtab: Replica,
    baseline: Process,
    baseline_port: u16,
    dir: PathBuf,
    cluster: Cluster,
}

fn only_in(namespace: &str) -> Value {
    json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}})
}

fn deployment_writes() -> Value {
    json!([{"apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments"], "operations": ["CREATE"]}])
}

impl Rivals {
    fn start() -> Self {
        let (cluster, baseline_port) = (bare_cluster(), free_port());
        let (dir, pair) =
            (cluster.plane.dir().join("tls"), rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
        fs::create_dir(&dir).unwrap();
        for (file, text) in
            [("tls.crt", pair.cert.pem()), ("ca.crt", pair.cert.pem()), ("tls.key", pair.signing_key.serialize_pem())]
        {
            fs::write(dir.join(file), text).unwrap();
        }
        for namespace in NAMESPACES {
            cluster.create(&format!("Namespace/{namespace}"), json!({}));
        }
        let baseline = fixed_patch::spawn(baseline_port, &dir);
        let client = json!({"url": format!("https://127.0.0.1:{baseline_port}/mutate"), "caBundle": BASE64_STANDARD.encode(pair.cert.pem())});
        let webhook = json!({
            "name": "baseline.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": client, "namespaceSelector": only_in("baseline"), "rules": deployment_writes(),
        });
        cluster.create("MutatingWebhookConfiguration/baseline", json!({"webhooks": [webhook]}));
        let trimtab = spawn(&cluster, cluster.webhook_port, &["--tls-dir", dir.to_str().unwrap()]).await_ready();
        let rivals = Self { trimtab, baseline, baseline_port, dir, cluster };
        rivals.add_policy("defaults", json!({"namespaceSelector": only_in("trimtab")}));
        ["baseline", "trimtab"].iter().for_each(|namespace| rivals.await_defaults(namespace));
        rivals
    }

    fn add_policy(&self, name: &str, selectors: Value) {
        let matching = with(selectors, json!({"resources": ["deployments.apps"]}));
        self.cluster
            .create(&format!("MetadataPolicy/{name}"), json!({"spec": {"match": matching, "labels": defaults()}}));
    }

    /// Creates the Deployment as a dry run, and returns whether admission added every default.
    fn dry_run(&self, namespace: &str, deployment: &Value) -> bool {
        let created = self.cluster.within(namespace).call("POST", "Deployment?dryRun=All", "json", deployment).unwrap();
        defaults().iter().all(|(key, value)| label(&created, key) == *value)
    }

    fn await_defaults(&self, namespace: &str) {
        eventually(|| self.dry_run(namespace, &manifest("Deployment/web", realistic_deployment("web"))), true);
    }

    /// Runs wrk, and returns the reviews per second and the 99th percentile of latency in milliseconds.
    fn wrk(&self, url: &str) -> [f64; 2] {
        let mut wrk = Command::new("wrk");
        wrk.current_dir(&self.dir).args(["-t1", "-c16", "-d4s", "-s", "post.lua", url]);
        let printed = String::from_utf8(wrk.output().expect("wrk is installed").stdout).unwrap();
        let figures = Vec::from_iter(printed.lines().last().unwrap().split('\t').map(|it| it.parse::<f64>().unwrap()));
        let [requests, micros, p99, 0.0] = figures[..] else { panic!("wrk met errors:\n{printed}") };
        [requests / micros * 1e6, p99 / 1000.0]
    }

    /// Measures the baseline and Trimtab in turns, so that other load on the machine affects both.
    /// Returns the median ratio of Trimtab's throughput to the baseline's.
    fn race(&self, what: &str) -> f64 {
        let before = self.trimtab.metric(PATCHED);
        let registered = self.cluster.get(CONFIGURATION)["webhooks"][1]["clientConfig"]["url"].take();
        let baseline = format!("https://127.0.0.1:{}/mutate", self.baseline_port);
        let urls = [baseline.as_str(), registered.as_str().unwrap()];
        let rounds = [(); ROUNDS].map(|()| urls.map(|url| self.wrk(url)));
        let answered: f64 = rounds.iter().map(|[_, [rate, _]]| rate * 4.0).sum();
        assert!(self.trimtab.metric(PATCHED) - before > answered * 0.95, "Trimtab did not patch what wrk sent");
        for (side, name) in ["fixed patch", what].into_iter().enumerate() {
            let [rate, p99] = [0, 1].map(|figure| median(rounds.iter().map(|round| round[side][figure])));
            row(name, format_args!("{rate:.0}/s, p99 {p99:.2} ms"));
        }
        let [rate, p99] = [0, 1].map(|figure| median(rounds.iter().map(|[base, ours]| ours[figure] / base[figure])));
        row(
            "  against the fixed patch",
            format_args!("{:.0}% of the throughput, {p99:.2} times the p99", rate * 100.0),
        );
        rate
    }
}

pub fn throughput() {
    let rivals = Rivals::start();
    // wrk sends a review that the baseline got from the API server, changed into a real write that Trimtab matches.
    let sample = rivals.dir.join(fixed_patch::REVIEW);
    let review = fs::read_to_string(&sample).unwrap();
    let review = review.replace("\"baseline\"", "\"trimtab\"").replace("\"dryRun\":true", "\"dryRun\":false");
    fs::write(&sample, &review).unwrap();
    fs::write(rivals.dir.join("post.lua"), WRK_SCRIPT).unwrap();
    row("the review", format_args!("{} bytes", review.len()));

    let with_one = rivals.race("Trimtab, 1 policy");
    row("  memory", peak(&rivals.trimtab.process));
    for number in 1..500 {
        let by_label = json!({"selector": {"matchLabels": {"app": format!("app-{number}")}}});
        let by_namespace = json!({"namespaceSelector": only_in(&format!("team-{number}"))});
        rivals.add_policy(&format!("other-{number}"), if number % 2 == 0 { by_label } else { by_namespace });
    }
    patiently(|| {
        rivals.cluster.list("MetadataPolicy").iter().all(|policy| condition(policy, "Ready")["status"] == "True")
    });
    let with_many = rivals.race("Trimtab, 500 policies");
    row("  against 1 policy", format_args!("{:.0}% of the throughput", with_many / with_one * 100.0));
    row("  memory", peak(&rivals.trimtab.process));
    row("fixed patch, memory", peak(&rivals.baseline));
}

pub fn latency() {
    let rivals = Rivals::start();
    let expression = format!("Object{{metadata: Object.metadata{{labels: {}}}}}", Value::Object(defaults()));
    let built_in = json!({
        "matchConstraints": {"namespaceSelector": only_in("built-in"), "resourceRules": deployment_writes()},
        "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": expression}}],
    });
    rivals.cluster.create("MutatingAdmissionPolicy/defaults", json!({"spec": built_in}));
    rivals.cluster.create("MutatingAdmissionPolicyBinding/defaults", json!({"spec": {"policyName": "defaults"}}));
    rivals.await_defaults("built-in");

    // Trimtab's webhooks for updates and Pods have a match condition.
    // Putting the fixed patch behind the same condition shows what it costs the API server.
    let [mut lookalike, baseline] = [(CONFIGURATION, 1), ("MutatingWebhookConfiguration/baseline", 0)]
        .map(|(it, entry)| rivals.cluster.get(it)["webhooks"][entry].take());
    assert_eq!(lookalike["matchConditions"][0]["name"], "not-by-trimtab");
    lookalike["clientConfig"] = baseline["clientConfig"].clone();
    lookalike["namespaceSelector"] = only_in("lookalike");
    lookalike["rules"] = deployment_writes();
    rivals.cluster.create("MutatingWebhookConfiguration/lookalike", json!({"webhooks": [lookalike]}));
    rivals.await_defaults("lookalike");

    let (deployment, mut samples) =
        (manifest("Deployment/web", realistic_deployment("web")), [const { Vec::new() }; 5]);
    let reviews = || rivals.trimtab.metric("trimtab_admissions_total");
    let before = reviews();
    let (mut order, mut random) = ([0, 1, 2, 3, 4], fastrand::Rng::with_seed(1));
    for _ in 0..CREATES {
        random.shuffle(&mut order);
        for side in order {
            samples[side].push(milliseconds(|| assert_eq!(rivals.dry_run(NAMESPACES[side], &deployment), side > 0)));
        }
    }
    assert_eq!(reviews() - before, CREATES as f64, "Trimtab was called for another's namespace");
    let [nobody, baseline, lookalike, built_in, trimtab] = samples.map(median);
    row("a dry-run create with no admission", format_args!("{nobody:.2} ms"));
    for (name, took) in [
        ("fixed patch", baseline),
        ("the same, behind a match condition", lookalike),
        ("MutatingAdmissionPolicy", built_in),
        ("Trimtab", trimtab),
    ] {
        row(
            &format!("added by {name}"),
            format_args!(
                "{:.2} ms, {:.2} times the fixed patch's",
                took - nobody,
                (took - nobody) / (baseline - nobody)
            ),
        );
    }
}
