//! Tests that, with the chart's defaults, the webhook answers only those who know its registered path.

use std::process::Command;

use super::{Production, pods::Pod};
use crate::fixture::*;

const KEY: &str = "Secret/trimtab-key";

/// Posts a made-up review of a Service in the test's namespace, and returns the answer followed by its status.
fn post(production: &Production, pod: &Pod, path: &str) -> String {
    let request = json!({
        "uid": "made-up",
        "kind": {"version": "v1", "kind": "Service"},
        "resource": {"version": "v1", "resource": "services"},
        "operation": "CREATE",
        "namespace": production.namespace,
        "object": {"metadata": {"name": "made-up"}},
    });
    let mut curl = Command::new("curl");
    curl.args("-q -s -k --noproxy * --max-time 30 -w %{http_code} --data-binary".split(' '));
    curl.args([json!({"request": request}).to_string(), format!("https://{}{path}", pod.webhook)]);
    // A wrong path is refused before the body is read, and curl may lose that answer if it is still sending.
    curl.args(["--http1.1", "--header", "Expect: 100-continue"]);
    String::from_utf8(curl.output().unwrap().stdout).unwrap()
}

fn await_served(production: &Production, path: &str) {
    for pod in &production.pods.running {
        until(|| post(production, pod, path), |answer| answer.contains("JSONPatch"));
    }
}

#[test]
fn only_the_registered_path_is_served_and_it_follows_the_secret() {
    let production = Production::running();
    let (own, first) = (production.own(), production.path());
    for pod in &production.pods.running {
        for guess in ["/mutate", "/", &format!("/mutate/{}", "0".repeat(32)), &first[..first.len() - 1]] {
            assert_eq!(post(&production, pod, guess), "404", "{guess}");
        }
        assert_eq!(pod.replica.metric("trimtab_admissions_total{outcome=\"denied\"}"), 4.0);
        assert!(!pod.replica.process.log().contains("made-up"));
    }
    await_served(&production, &first);

    // A damaged or deleted Secret gets its key back. Only a deletion changes the path.
    let key = own.get(KEY)["data"].take();
    own.patch(KEY, json!({"data": {"key": "AAAA"}}));
    eventually(|| own.get(KEY)["data"].take(), key.clone());
    own.delete(KEY);
    let second = until(|| production.path(), |path| *path != first);
    assert_eq!(own.get(KEY)["data"], key);
    await_served(&production, &second);
    await_served(&production, &first);

    own.patch(KEY, json!({"stringData": {"key": "a key that someone chose, and is long enough"}}));
    let third = until(|| production.path(), |path| *path != second);
    await_served(&production, &third);
    Stream::start(&production).finish_unbroken();

    for pod in &production.pods.running {
        let shown = pod.replica.process.log() + &pod.replica.admin("/metrics");
        assert!(!(shown + &production.get("TrimtabReport/cluster").to_string()).contains("/mutate/"));
    }
}
