//! Shows that a kubelet runs what a PodPolicy has made of a Pod.

use super::{RealNodes, traffic::server};
use crate::fixture::*;

#[test]
#[ignore = "run it with `make test-nodes`"]
fn a_defaulted_pod_starts_from_its_mirror_and_loses_no_request_in_a_rolling_update() {
    let nodes = RealNodes::start();
    nodes.create_namespace(OWN_NAMESPACE, json!({}));
    nodes.deploy(&json!({}));
    // No node has this image, and none can pull it.
    let server = server(2, json!({"image": "registry.invalid/team/busybox:1"}), json!({}));
    let roll_out = || {
        let pod = nodes.list("Pod").remove(0);
        assert_eq!(pod["status"]["containerStatuses"][0]["image"], "localhost/busybox:1");
        assert_eq!(pod["status"]["qosClass"], "Burstable");
        for _ in 0..3 {
            nodes.kubectl("rollout restart deployment/web", &NULL);
            nodes.kubectl("rollout status deployment/web --timeout=4m", &NULL);
            until_on_guests(|| nodes.list("Pod").len(), |pods| *pods == 2);
        }
    };
    let apply = |name: &str, spec: Value| {
        nodes.policy(&format!("PodPolicy/{name}"), &spec.to_string());
        // Either replica may answer, and only the leader has written the status.
        let trial = manifest("Pod/trial", server["spec"]["template"].clone());
        let record = || {
            let answer = nodes.call("POST", "Pod?dryRun=All", "json", &trial).unwrap();
            annotation(&answer, "trimtab.dev/pod-defaults").to_string()
        };
        until_on_guests(|| (0..10).all(|_| record().contains(name)), |is_in_force| *is_in_force);
    };
    let example = |name: &str| yaml(&std::fs::read_to_string(format!("examples/defaults/{name}.yaml")).unwrap());

    apply("mirror", yaml("images: [{from: registry.invalid/team, to: localhost}]"));
    ["requests", "seccomp"].into_iter().for_each(|name| apply(name, example(name)["spec"].take()));
    assert!(nodes.failures("three rolling updates from a rewritten image", server.clone(), roll_out) > 0);

    // The example's five seconds are not always enough on an emulated node.
    apply("pause", yaml("containers: [{lifecycle: {preStop: {sleep: {seconds: 15}}}}]"));
    assert_eq!(nodes.failures("the same with a preStop default of 15 s", server.clone(), roll_out), 0);
}
