//! Tests that a controller says that it is complete or idle only when it is.

use std::time::Duration;

use tokio::{sync::watch, time::timeout};

use super::fixture::{Fixture, RESOURCE, outage, policy};
use crate::{
    controller::{IdleAt, inputs::Progress},
    k8s::Health,
    policy::Category,
};

/// Waits for the first moment at which the findings count as complete, and returns how many objects match `p`.
async fn matched_when_complete(fixture: &Fixture) -> usize {
    let (mut inputs, (_, version)) = (fixture.inputs.clone(), fixture.inputs.current());
    loop {
        if let Some(count) = inputs.with_findings(version, |all| all[0].count(&policy("p"), Category::Matched)) {
            return count;
        }
        timeout(Duration::from_secs(1), inputs.anything_changed()).await.expect("the findings are never complete");
    }
}

#[tokio::test(start_paused = true)]
async fn the_findings_are_complete_only_when_every_object_of_a_list_is_reconciled() {
    let fixture = Fixture::follower().await;
    fixture.caches.set_health(&RESOURCE.into(), Health::Syncing);
    fixture.list(1000);
    fixture.caches.set_health(&RESOURCE.into(), Health::Synced);
    assert_eq!(matched_when_complete(&fixture).await, 1000);
}

#[tokio::test(start_paused = true)]
async fn the_findings_are_complete_only_when_every_object_of_a_changed_policy_is_reconciled() {
    let fixture = Fixture::follower().await;
    fixture.list(1000);
    fixture.run_until(1).await;
    fixture.set_policies(&[]);
    assert_eq!(matched_when_complete(&fixture).await, 0);
}

#[tokio::test(start_paused = true)]
async fn complete_findings_wait_neither_for_writes_nor_for_a_controller_without_findings() {
    let mut fixture = Fixture::leader().await;
    fixture.inputs.progress.push(watch::channel(Progress { has_findings: false, ..Progress::default() }).1);
    fixture.script().latency = 1000;
    fixture.list(100);
    fixture.set_policies(&[("p", "2")]);
    assert_eq!((matched_when_complete(&fixture).await, fixture.now()), (100, 0));
}

#[tokio::test(start_paused = true)]
async fn a_controller_is_not_idle_while_objects_wait_to_be_reconciled() {
    let fixture = Fixture::follower().await;
    fixture.list(1000);
    fixture.inputs.progress[0]
        .clone()
        .wait_for(|it| it.findings.count(&policy("p"), Category::Matched) > 0)
        .await
        .unwrap();
    assert!(fixture.reconciles("").len() < 1000 && !fixture.is_idle());
    fixture.run_until(1).await;
    assert!(fixture.is_idle());
}

#[tokio::test(start_paused = true)]
async fn a_controller_is_not_idle_until_its_write_has_ended_and_reached_the_cache() {
    let fixture = Fixture::leader().await;
    fixture.script().latency = 1000;
    fixture.script().cache_lags = true;
    fixture.drift("a");
    for time in [500, 1500] {
        fixture.run_until(time).await;
        assert!(!fixture.is_idle(), "at {time} ms");
    }
    fixture.repair("a");
    fixture.run_until(1501).await;
    let expected = IdleAt { revision: 1, event_count: fixture.caches.event_count(), is_leader: true };
    assert_eq!(fixture.inputs.progress[0].borrow().idle_at, Some(expected));
}

#[tokio::test(start_paused = true)]
async fn a_controller_that_waits_only_for_a_retry_or_a_timer_is_idle() {
    let fixture = Fixture::leader().await;
    fixture.script().error = outage();
    fixture.script().requeue_at = Some(5000);
    fixture.drift("a");
    fixture.repair("b");
    fixture.run_until(50).await;
    assert!(fixture.writes("a") == [0] && fixture.is_idle());
}

#[tokio::test(start_paused = true)]
async fn findings_from_before_a_list_has_ended_do_not_count_as_complete_after_it() {
    let (fixture, resource) = (Fixture::leader().await, RESOURCE.into());
    fixture.caches.set_health(&resource, Health::Syncing);
    fixture.run_until(10).await;
    let (_, version) = fixture.inputs.current();
    assert_eq!(fixture.inputs.with_findings(version, |_| ()), Some(()));
    fixture.caches.set_health(&resource, Health::Synced);
    assert_eq!(fixture.inputs.with_findings(version, |_| ()), None);
}
