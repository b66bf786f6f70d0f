//! Tests the report's section on Flux. The test writes the objects and statuses that Flux would write.

use super::*;

const MARKUP: &str = "<img src=x onerror=alert(1)></td><script>alert(2)</script>\u{1b}[2J";

impl Cluster {
    fn install_flux_kind(&self, group: &str, kind: &str, plural: &str) {
        let labels = labelled(json!({"app.kubernetes.io/part-of": "flux", "app.kubernetes.io/version": "v2.7.0"}));
        let body = with(crd(group, "v1", kind), json!({"spec": {"names": {"plural": plural}}}));
        self.install_crd(&format!("{plural}.{group}"), with(body, labels));
    }

    fn reconciled(&self, object: &str, spec: &str, ready: [&str; 3], status: Value) {
        self.create(object, json!({"spec": yaml(spec)}));
        let conditions = json!([{"type": "Ready", "status": ready[0], "reason": ready[1], "message": ready[2]}]);
        let status = with(status, json!({"observedGeneration": 1, "conditions": conditions}));
        self.patch(&format!("{object}/status"), json!({"status": status}));
    }
}

#[test]
fn flux_is_counted_and_a_kind_that_is_forbidden_costs_only_itself() {
    let mut cluster = Cluster::stopped();
    let root = format!("--flux-root={}/root", cluster.namespace);
    let args = ["run".into(), format!("--webhook-listen=:{}", cluster.webhook_port), root];
    cluster.replica = Some(Replica::spawn(&cluster.plane, &args).await_ready());
    cluster.install_flux_kind("source.toolkit.fluxcd.io", "GitRepository", "gitrepositories");
    cluster.install_flux_kind("kustomize.toolkit.fluxcd.io", "Kustomization", "kustomizations");
    let part_of_flux = labelled(json!({"app.kubernetes.io/part-of": "flux"}));
    cluster.deploy("Deployment/source-controller", with(workload(1, json!({"app": "source"})), part_of_flux));
    let (fine, none) = (["True", "Succeeded", "applied"], json!({}));
    cluster.reconciled(
        "GitRepository/a",
        "url: https://bot:hunter2@git.example.com/a",
        fine,
        json!({"artifact": {"size": 100}}),
    );
    cluster.reconciled("GitRepository/b", "url: https://git.example.com/b", fine, json!({"artifact": {"size": 23}}));
    cluster.reconciled(
        "Kustomization/root",
        "{path: ./prod, sourceRef: {kind: GitRepository, name: a}}",
        fine,
        none.clone(),
    );
    cluster.reconciled("Kustomization/broken", "{}", ["False", "BuildFailed", MARKUP], none.clone());
    cluster.reconciled("Kustomization/later", "{}", ["False", "DependencyNotReady", ""], none.clone());
    cluster.reconciled("Kustomization/off", "suspend: true", ["False", "BuildFailed", ""], none);

    let status = until(|| cluster.fresh_report(), |status| status["flux"]["kinds"]["items"][1]["suspended"] == 1);
    for (list, name) in [("waiting", "later"), ("suspended", "off")] {
        let list = &status["flux"][list];
        assert_eq!(
            (&list["total"], &list["items"][0]["name"]),
            (&json!(1), &json!(format!("{}/{name}", cluster.namespace)))
        );
    }
    let (flux, namespace) = (&status["flux"], &cluster.namespace);
    let counts = json!([
        {"kind": "GitRepository", "ready": 2, "failing": 0, "progressing": 0, "suspended": 0, "artifactBytes": 123},
        {"kind": "Kustomization", "ready": 1, "failing": 1, "progressing": 1, "suspended": 1, "artifactBytes": 0},
    ]);
    assert_eq!((&flux["kinds"]["items"], &flux["version"]), (&counts, &json!("v2.7.0")));
    let controller = json!({"name": format!("{namespace}/source-controller"), "ready": true, "image": "app"});
    assert_eq!(flux["controllers"]["items"], json!([controller]));
    assert_eq!(
        ["state", "url", "path"].map(|field| &flux["root"][field]),
        ["Ready", "https://git.example.com/a", "./prod"]
    );
    assert_eq!(cluster.replica().metric("trimtab_report_flux_objects{kind=\"Kustomization\""), 4.0);

    let text = cluster.report("-o text");
    assert!(text.contains("<script>alert(2)</script>\\u{1b}[2J"), "{text}");
    if let Some(dom) = page::in_chromium(&cluster.report("-o html")) {
        assert!(dom.contains("&lt;img src=x onerror=alert(1)&gt;&lt;/td&gt;&lt;script&gt;"), "{dom}");
        assert!(!dom.contains("<script") && !dom.contains("<img"), "{dom}");
    }

    cluster.install_flux_kind("future.toolkit.fluxcd.io", "Novelty", "novelties");
    let status = until(|| cluster.fresh_report(), |status| status["flux"]["error"].is_string());
    assert_mentions(&status["flux"]["error"], &["novelties.future.toolkit.fluxcd.io", "forbidden"]);
    assert_eq!((&status["flux"]["kinds"]["items"], &status["cluster"]["nodes"]), (&counts, &json!(3)));
    assert_eq!(["status", "reason"].map(|field| &status["conditions"][0][field]), ["False", "SectionFailed"]);
    assert_mentions(&status["conditions"][0]["message"], &["flux", "novelties"]);
    assert_eq!(cluster.replica().metric("trimtab_report_section_failed"), 1.0);
}
