//! Drains a Node as the cluster autoscaler and Karpenter do. Neither cordons it.

use jiff::{SignedDuration, Timestamp};

use super::*;

impl Drains {
    /// Sets the Node's taints to one with this key, or with `None` removes it.
    fn taint(&self, key: Option<&str>) {
        self.patch(
            "Node/node-1",
            json!({"spec": {"taints": key.map(|key| [json!({"key": key, "effect": "NoSchedule"})])}}),
        );
    }

    /// Asks for all evictions at once, and again after each 429, which is all that both programs' loops come to.
    fn evict_all(&self, pods: &[Value]) {
        std::thread::scope(|scope| {
            for pod in pods {
                let (api, pod): (&Cluster, _) = (self, object_of(pod));
                scope.spawn(move || {
                    eventually(|| api.try_evict(&pod).inspect_err(|(code, _)| assert_eq!(*code, 429)), Ok(()))
                });
            }
        });
    }
}

#[test]
fn karpenters_drain_is_surged() {
    let cluster = Drains::with_policy("{}");
    let pods = cluster.deploy_on("node-1", &[(WEB, app("web", 3, "{}"))]);
    let counts = PodCounts::start(&cluster);
    cluster.taint(Some("karpenter.sh/disrupted"));
    cluster.evict_all(&pods);
    assert!(cluster.await_no_surge(3).iter().all(|pod| node_of(pod) != "node-1"));
    assert_eq!(counts.extremes()["web"], [3, 4]);
}

#[test]
fn the_cluster_autoscaler_waits_less_than_its_two_minutes_and_can_give_up() {
    const TAINT: Option<&str> = Some("ToBeDeletedByClusterAutoscaler");
    let cluster = Drains::with_policy("timeout: 10m");
    let pods = cluster.deploy_on("node-1", &[(WEB, slow_web(1))]);
    let pod = object_of(&pods[0]);
    let surge = || {
        cluster.taint(TAINT);
        let (_, message) = cluster.try_evict(&pod).unwrap_err();
        assert_mentions(message, &["for at most 90s"]);
        eventually(|| cluster.staying_pods().len(), 2);
    };
    surge();
    cluster.taint(None);
    cluster.await_no_surge(1);

    surge();
    let earlier =
        json!({"v": 1, "at": Timestamp::now() - SignedDuration::from_secs(88), "last": Timestamp::now(), "waves": 1});
    cluster.patch(&pod, annotated(json!({REQUESTED: earlier.to_string()})));
    cluster.evict_all(&pods);
    cluster.await_event(WEB, &["SurgeTimedOut"]);
}
