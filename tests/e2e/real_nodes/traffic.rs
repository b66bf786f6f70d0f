//! Runs a small web server behind a Service, and counts the requests to it that fail while something is done to it.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use super::RealNodes;
use crate::fixture::*;

/// The pause between two requests.
const PACE: Duration = Duration::from_millis(50);
/// Like most servers, this one takes a moment to start, and stops listening as soon as it is told to.
const SERVER: &str = "trap 'exit 0' TERM; sleep 3; httpd -f -p 8080 -h /www & wait";

/// Returns the Deployment of the server, with these additions to its container and to its Pod's spec.
pub fn server(replicas: u32, container: Value, spec: Value) -> Value {
    let base = json!({
        "name": "web", "image": "localhost/busybox:1", "command": ["/usr/local/bin/busybox", "sh", "-c", SERVER],
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 5},
        "volumeMounts": [{"name": "page", "mountPath": "/www"}],
    });
    let base = json!({
        "containers": [with(base, container)], "terminationGracePeriodSeconds": 30,
        "volumes": [{"name": "page", "configMap": {"name": "page"}}],
    });
    with(workload(replicas, json!({"app": "web"})), json!({"spec": {"template": {"spec": with(base, spec)}}}))
}

impl RealNodes {
    /// Deploys the server, does `disrupt` under a stream of requests, and returns how many of them have failed.
    pub(super) fn failures(&self, what: &str, server: Value, disrupt: impl FnOnce()) -> usize {
        self.apply("ConfigMap/page", json!({"data": {"index.html": "up"}}));
        let service = yaml("spec: {selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}");
        let service = self.apply("Service/web", service);
        let (guests, address) = (&self.guests, service["spec"]["clusterIP"].as_str().unwrap());
        let await_service = || {
            until_on_guests(
                || self.get("Deployment/web"),
                |it| it["status"]["readyReplicas"] == it["spec"]["replicas"],
            );
            until_on_guests(|| guests.get(address), Result::is_ok).unwrap();
        };
        self.apply("Deployment/web", server);
        await_service();

        let is_over = &AtomicBool::new(false);
        let answers = thread::scope(|scope| {
            let client = scope.spawn(move || {
                let request = || (!is_over.load(Relaxed)).then(|| (thread::sleep(PACE), guests.get(address).is_ok()).1);
                Vec::from_iter(std::iter::from_fn(request))
            });
            let stop = SetOnDrop(is_over);
            disrupt();
            await_service();
            drop(stop);
            client.join().unwrap()
        });
        self.delete("Deployment/web");
        until_on_guests(|| self.list("Pod"), Vec::is_empty);
        let failed = answers.iter().filter(|is_ok| !**is_ok).count();
        self.show(&format!("{what}: {failed} of {} requests failed", answers.len()));
        failed
    }
}

/// This also stops the client if the test panics.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
