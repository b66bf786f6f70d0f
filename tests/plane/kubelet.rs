//! Stands in for every node's kubelet: reports scheduled Pods as running, and finishes deleting them.
//!
//! A test can change a Pod's state at any time with two annotations.
//! `kubelet.test/ready: "false"` keeps the Pod unready, and `kubelet.test/phase: Succeeded` ends it permanently.

use std::{
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::Result;
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
    runtime::{
        controller::{self, Action, Controller},
        watcher,
    },
};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

const RETRY: Duration = Duration::from_millis(250);
const CONCURRENCY: u16 = 16;

/// The simulated kubelet. It has its own thread and runtime, because a control plane outlives any one test's runtime.
pub struct Kubelet {
    stop: CancellationToken,
    thread: Option<JoinHandle<Option<()>>>,
}

impl Kubelet {
    pub fn start(config: kube::Config) -> Result<Self> {
        let runtime = super::runtime()?;
        let client = {
            let _inside = runtime.enter();
            Client::try_from(config)?
        };
        let stop = CancellationToken::new();
        let work = stop.clone().run_until_cancelled_owned(run(client));
        let thread = Some(thread::spawn(move || runtime.block_on(work)));
        Ok(Self { stop, thread })
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        self.stop.cancel();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

async fn run(client: Client) {
    let scheduled = watcher::Config::default().fields("spec.nodeName!=");
    Controller::new(Api::all(client.clone()), scheduled)
        .with_config(controller::Config::default().concurrency(CONCURRENCY))
        .run(reconcile, retry, Arc::new(client))
        .for_each(async |_| {})
        .await;
}

async fn reconcile(pod: Arc<Pod>, client: Arc<Client>) -> kube::Result<Action> {
    let pods = Api::<Pod>::namespaced((*client).clone(), &pod.namespace().unwrap_or_default());
    let name = pod.name_any();
    let wanted = State::wanted(&pod);

    // Each write names the uid, because a StatefulSet gives its next Pod the same name.
    if pod.metadata.deletion_timestamp.is_some() {
        let same_pod = Preconditions { uid: pod.uid(), resource_version: None };
        let now = DeleteParams::default().grace_period(0);
        pods.delete(&name, &now.preconditions(same_pod)).await?;
    } else if State::reported(&pod) != Some(wanted) {
        let patch = json!({ "metadata": { "uid": pod.uid() }, "status": wanted.status(&pod) });
        pods.patch_status(&name, &PatchParams::default(), &Patch::Strategic(patch)).await?;
    }
    Ok(Action::await_change())
}

fn retry(pod: Arc<Pod>, error: &kube::Error, _: Arc<Client>) -> Action {
    let overtaken = matches!(error, kube::Error::Api(status) if matches!(status.code, 404 | 409));
    if !overtaken {
        eprintln!("kubelet stand-in: Pod {}: {error}", pod.name_any());
    }
    Action::requeue(RETRY)
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Ready,
    Unready,
    Finished,
}

impl State {
    fn wanted(pod: &Pod) -> Self {
        let says = |key, value| pod.annotations().get(key).is_some_and(|it| it == value);
        if says("kubelet.test/phase", "Succeeded") || Self::reported(pod) == Some(Self::Finished) {
            Self::Finished
        } else if says("kubelet.test/ready", "false") {
            Self::Unready
        } else {
            Self::Ready
        }
    }

    fn reported(pod: &Pod) -> Option<Self> {
        let status = pod.status.as_ref()?;
        let mut conditions = status.conditions.iter().flatten();
        let ready = conditions.any(|it| it.type_ == "Ready" && it.status == "True");
        match status.phase.as_deref()? {
            "Running" if ready => Some(Self::Ready),
            "Running" => Some(Self::Unready),
            "Succeeded" | "Failed" => Some(Self::Finished),
            _ => None,
        }
    }

    /// Returns the Pod's status in this state. The status has no Pod IP: Endpoints refuse a loopback address, and any
    /// other address could send traffic off this machine.
    fn status(self, pod: &Pod) -> Value {
        let now = Timestamp::now();
        let ready = self == Self::Ready;
        let (phase, state) = if self == Self::Finished {
            let exit = json!({ "exitCode": 0, "reason": "Completed", "finishedAt": now });
            ("Succeeded", json!({ "terminated": exit }))
        } else {
            ("Running", json!({ "running": {} }))
        };
        let conditions = ["ContainersReady", "Ready"].map(|kind| {
            let status = if ready { "True" } else { "False" };
            json!({ "type": kind, "status": status, "lastTransitionTime": now })
        });
        let containers: Vec<_> = (pod.spec.iter().flat_map(|spec| &spec.containers))
            .map(|it| json!({ "name": it.name, "image": it.image, "ready": ready, "state": state }))
            .collect();
        json!({ "phase": phase, "conditions": conditions, "containerStatuses": containers })
    }
}
