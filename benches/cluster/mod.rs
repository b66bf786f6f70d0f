//! Measures the reconcilers in a large cluster.

mod cold_start;
mod pods;
mod repairs;

use std::time::Instant;

use futures::{StreamExt, TryStreamExt};
use kube::{
    api::{ListParams, WatchEvent, WatchParams},
    core::PartialObjectMeta,
};

use crate::{
    fixture::*,
    measure::*,
    objects::{Loader, Size, realistic_deployment},
    plane::User,
};

/// A cluster that has Deployments, and a policy that gives each of them a budget.
pub struct Bench {
    size: Size,
    cluster: Cluster,
    admin: kube::Client,
}

impl Bench {
    pub fn of(size: Size) -> Self {
        let cluster = bare_cluster();
        size.create_deployments(&Loader::new(&cluster, User::Admin));
        cluster.create("BudgetPolicy/all", json!({"spec": {"maxUnavailable": 1}}));
        Self { size, admin: RUNTIME.block_on(cluster.plane.client(User::Admin)).unwrap(), cluster }
    }

    fn trimtab(&self, flags: &[&str]) -> Replica {
        spawn(&self.cluster, self.cluster.webhook_port, flags)
    }

    /// Creates a Deployment as a dry run, and returns the `team` label that it gets.
    fn dry_run(&self, namespace: &str) -> Value {
        let deployment = manifest("Deployment/new", realistic_deployment("new"));
        label(
            &self.cluster.within(namespace).call("POST", "Deployment?dryRun=All", "json", &deployment).unwrap(),
            "team",
        )
    }

    /// Returns the milliseconds from the start of `act` until a watch has seen `count` events that `awaited` accepts.
    fn time<K>(
        &self,
        api: kube::Api<K>,
        name: Option<&str>,
        count: usize,
        awaited: fn(&WatchEvent<PartialObjectMeta<K>>) -> bool,
        act: impl FnOnce(),
    ) -> f64
    where
        K: kube::Resource + Clone + serde::de::DeserializeOwned + std::fmt::Debug + Send + Sync + 'static,
    {
        let fields = name.map(|name| format!("metadata.name={name}")).unwrap_or_default();
        let version = RUNTIME
            .block_on(api.list_metadata(&ListParams::default().fields(&fields).limit(1)))
            .unwrap()
            .metadata
            .resource_version;
        let events = RUNTIME
            .block_on(api.watch_metadata(&WatchParams::default().fields(&fields), &version.unwrap()))
            .unwrap()
            .boxed();
        let seen = RUNTIME.spawn(async move {
            let seen = events.try_filter(|event| std::future::ready(awaited(event))).take(count).count().await;
            assert_eq!(seen, count, "the watch ended early");
            Instant::now()
        });
        let started = Instant::now();
        act();
        (RUNTIME.block_on(seen).unwrap() - started).as_secs_f64() * 1000.0
    }

    /// Waits until the policy's status counts `matched` objects and Trimtab has no work left.
    fn await_settled(&self, trimtab: &Replica, policy: &str, matched: usize) {
        patiently(|| {
            let status = self.cluster.get(policy)["status"].take();
            status["matched"] == matched && status["pending"] == 0 && trimtab.metric("trimtab_queue_depth") == 0.0
        });
    }
}
