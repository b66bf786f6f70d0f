//! Kills the leader at each step of a surge.

use super::*;
use crate::plane::{AuditEvent, Proxy};

impl Drains {
    /// Kills Trimtab, runs `meanwhile`, and starts another Trimtab, which does not lead before [`Self::hand_over`].
    fn kill(&mut self, meanwhile: impl FnOnce(&Cluster)) {
        self.replica.take().unwrap().process.kill();
        self.within(OWN_NAMESPACE).patch("Lease/trimtab", json!({"spec": {"leaseDurationSeconds": 3600}}));
        meanwhile(self);
        self.start();
    }

    /// Spares the test the wait for the dead leader's Lease to run out.
    fn hand_over(&self) {
        self.within(OWN_NAMESPACE).patch("Lease/trimtab", json!({"spec": {"holderIdentity": null}}));
        eventually(|| self.replica().metric("trimtab_leader"), 1.0);
    }
}

#[test]
fn a_surge_goes_on_from_every_step_under_a_new_leader() {
    let mut cluster = Drains::with_policy("{}");
    cluster.add_budget("web", "minAvailable: 100%");
    let pods = cluster.deploy_on("node-1", &[(WEB, slow_web(2))]);
    let [first, second] = [0, 1].map(|place| object_of(&pods[place]));
    let counts = PodCounts::start(&cluster);

    // A replica that does not lead notes the requests, and the next leader finds them.
    cluster.kill(|cluster| drop(cluster.kubectl("cordon node-1", &NULL)));
    [&first, &second].into_iter().for_each(|pod| cluster.assert_waits(pod));
    assert_eq!(controller_kind(&cluster.get(&first)), "ReplicaSet");
    cluster.kill(|_| ());
    cluster.hand_over();
    eventually(|| controller_kind(&cluster.get(&first)), "Deployment");
    eventually(|| cluster.staying_pods().len(), 3);

    // The next leader neither repeats the surge nor starts a second one.
    cluster.kill(|_| ());
    cluster.hand_over();
    cluster.settle();
    [&first, &second].into_iter().for_each(|pod| cluster.assert_waits(pod));
    assert_eq!(controller_kind(&cluster.get(&second)), "ReplicaSet");

    // Any replica lets the eviction through once the replacement is ready.
    cluster.kill(|cluster| drop(cluster.make_ready()));
    cluster.assert_waits(&second);
    eventually(|| cluster.try_evict(&first), Ok(()));
    cluster.hand_over();
    eventually(|| controller_kind(&cluster.get(&second)), "Deployment");
    eventually(|| cluster.staying_pods().len(), 3);

    // The next leader reattaches the Pod, although it has never seen the policy.
    cluster.kill(|cluster| cluster.delete(POLICY));
    cluster.hand_over();
    cluster.await_no_surge(2);
    assert_eq!(counts.extremes()["web"], [2, 3]);
}

#[test]
fn a_new_leader_whose_cache_lacks_the_cordon_does_not_undo_the_surge() {
    let mut cluster = Drains::with_policy("{}");
    let pod = object_of(&cluster.deploy_on("node-1", &[(WEB, slow_web(1))])[0]);
    let proxy = Proxy::start(&cluster.plane).unwrap();
    let follower = Replica::behind(&cluster.plane, &proxy, free_port(), &["--drains"]).await_ready();
    eventually(|| follower.metric("trimtab_caches_synced"), 1.0);
    proxy.silence(&["nodes", "list nodes"]);
    cluster.surge(&pod);
    let record = annotation(&cluster.get(&pod), DETACHED);

    cluster.replica.replace(follower).unwrap().process.kill();
    let is_a_read = |it: &&AuditEvent| it.verb == "get" && it.resource == "nodes";
    let reads = || cluster.requests().iter().filter(is_a_read).count();
    let before = reads();
    cluster.hand_over();

    // The leader reads the Node, and finds its cache out of date.
    let (_, now) = until(|| (reads(), annotation(&cluster.get(&pod), DETACHED)), |it| it.0 > before || it.1 != record);
    assert_eq!(now, record);
    proxy.silence(&[]);
    cluster.kubectl("uncordon node-1", &NULL);
    cluster.await_no_surge(1);
}

#[test]
fn with_trimtab_down_a_drain_runs_as_it_always_did() {
    let mut cluster = Drains::with_policy("{}");
    let pods = cluster.deploy_on("node-1", &[(WEB, slow_web(2))]);
    cluster.surge(&object_of(&pods[0]));
    cluster.replica.take().unwrap().process.kill();
    assert!(!cluster.drain("node-1").contains("error"));
    cluster.await_no_surge(2);
}
