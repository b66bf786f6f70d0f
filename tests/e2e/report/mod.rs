//! Tests the TrimtabReport and `trimtab report`.

mod drain;
mod flux;
mod local;
mod page;

use std::process::Output;

use crate::{fixture::*, plane::User};

const REPORT: &str = "TrimtabReport/cluster";

impl Cluster {
    fn try_report(&self, arguments: &str) -> Output {
        trimtab()
            .env("KUBECONFIG", self.plane.kubeconfig(User::Admin))
            .arg("report")
            .args(arguments.split(' '))
            .output()
            .unwrap()
    }

    #[track_caller]
    pub fn report(&self, arguments: &str) -> String {
        until(|| self.get(REPORT), Value::is_object);
        let output = self.try_report(arguments);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn fresh_report(&self) -> Value {
        yaml(&self.report("--refresh -o json"))["status"].take()
    }

    fn report_writes(&self) -> usize {
        self.requests().iter().filter(|it| it.resource == "trimtabreports" && it.subresource == "status").count()
    }
}

fn names(list: &Value) -> Vec<&str> {
    list["items"].as_array().unwrap().iter().map(|item| item.get("name").unwrap_or(item).as_str().unwrap()).collect()
}

#[test]
fn it_is_kept_and_follows_its_annotations() {
    let mut cluster = Cluster::stopped();
    assert_mentions(
        String::from_utf8_lossy(&cluster.try_report("-o text").stderr),
        &["no TrimtabReport", "trimtab run"],
    );
    cluster.submit("MetadataPolicy/broken", "{match: {resources: [pods]}, labels: {a: '{{'}}");
    cluster.start();

    let first = until(|| cluster.get(REPORT), is_ready);
    let status = &first["status"];
    let lease = cluster.within(OWN_NAMESPACE).get("Lease/trimtab");
    assert_eq!(status["operator"]["leader"], lease["spec"]["holderIdentity"]);
    assert_eq!(status["operator"]["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!([&status["cluster"]["nodes"], &status["nodes"]["total"]], [3, 3]);
    assert_eq!([&status["webhook"]["registered"], &status["flux"]["installed"]], [true, false]);
    assert!(status["webhook"]["certificateExpiresAt"].as_str() > status["refreshedAt"].as_str());
    assert_mentions(cluster.kubectl("get trimtabreport", &NULL), &["BLOCKED", "cluster"]);

    cluster.observed("MetadataPolicy/broken");
    cluster.patch(REPORT, annotated(json!({"trimtab.dev/requested-at": "noon"})));
    let asked = until(|| cluster.get(REPORT), |it| it["status"]["lastHandledReconcileAt"] == "noon");
    assert_eq!(asked["status"]["policies"]["list"]["items"][0]["reason"], "Invalid");
    assert_eq!(cluster.replica().metric("trimtab_report_policies{state=\"not_ready\"}"), 1.0);

    cluster.delete(REPORT);
    until(|| cluster.get(REPORT), |it| it["status"].is_object() && it["metadata"]["uid"] != first["metadata"]["uid"]);

    cluster.patch(REPORT, annotated(json!({"trimtab.dev/reconcile-every": "soon"})));
    eventually(|| condition(&cluster.get(REPORT), "Ready")["reason"].take(), "InvalidAnnotation");

    let pause = json!({"trimtab.dev/reconcile": "disabled", "trimtab.dev/reconcile-every": "1s", "trimtab.dev/requested-at": "dusk"});
    let paused = cluster.patch(REPORT, annotated(pause));
    assert_mentions(String::from_utf8_lossy(&cluster.try_report("--refresh").stderr), &["paused"]);
    assert_mentions(cluster.report("-o text"), &["paused", "Policies that are not ready: MetadataPolicy/broken"]);
    // Waiting for two renewals of the Lease lets the report's 1 s interval pass at least twice.
    for _ in 0..2 {
        let renewal = || cluster.within(OWN_NAMESPACE).get("Lease/trimtab")["spec"]["renewTime"].take();
        let before = renewal();
        until(renewal, |now| *now != before);
    }
    assert_eq!(cluster.get(REPORT)["status"], paused["status"]);

    let writes = cluster.report_writes();
    cluster.patch(REPORT, annotated(json!({"trimtab.dev/reconcile": null})));
    until(|| cluster.report_writes(), |now| *now >= writes + 3);
    assert_eq!(cluster.get(REPORT)["status"]["lastHandledReconcileAt"], "dusk");

    cluster.stop();
    cluster.patch(&format!("{REPORT}/status"), json!({"status": {"nextRefreshAt": "2020-01-01T00:00:00Z"}}));
    assert_mentions(cluster.report("-o text"), &["This report is out of date", "overdue"]);
}
