//! Tests of what happens after a write fails.

use std::collections::BTreeSet;

use serde_json::json;

use super::fixture::{Fixture, RESOURCE, outage};
use crate::{
    k8s::{Error, Health, run_watches},
    policy::{Category, Cause},
    testing::silent_client,
};

const MINUTE: u64 = 60_000;
const FAILING: Category = Category::Held(Cause::Failing);

/// Starts a leader whose every write fails, with one object, `a`, that needs a write.
async fn failing() -> Fixture {
    let fixture = Fixture::leader().await;
    fixture.script().error = outage();
    fixture.drift("a");
    fixture
}

/// Asserts that these writes follow one backoff from its start: 100 ms, doubling to 150 s, with up to as much again
/// of jitter.
#[track_caller]
fn assert_one_backoff(writes: &[u64]) {
    assert!(writes.len() > 3, "there are too few writes: {writes:?}");
    for (failures, pair) in writes.windows(2).enumerate() {
        let least = (100 << failures.min(20)).min(150_000);
        // Timers round up to the next millisecond.
        assert!((least..=2 * least + 2).contains(&(pair[1] - pair[0])), "gap {failures} is wrong in {writes:?}");
    }
}

/// Asserts that the object was written at this time, and that its backoff started over from there.
#[track_caller]
fn assert_backoff_restarts_at(time: u64, mut writes: Vec<u64>) {
    writes.retain(|write| *write >= time);
    assert_eq!(writes.first(), Some(&time));
    // A retry of the old backoff may fall on the same millisecond.
    writes.dedup();
    assert_one_backoff(&writes);
}

#[tokio::test(start_paused = true)]
async fn the_backoff_doubles_from_100_ms_and_never_exceeds_five_minutes() {
    let fixture = failing().await;
    fixture.run_until(120 * MINUTE).await;
    assert_one_backoff(&fixture.writes("a"));
    assert!(fixture.writes("a").len() > 30);
}

#[tokio::test(start_paused = true)]
async fn objects_that_fail_together_do_not_retry_together() {
    let fixture = failing().await;
    fixture.drift_many(10);
    fixture.run_until(MINUTE).await;
    let fifth_writes = BTreeSet::from_iter((0..10).map(|n| fixture.writes(&format!("event-{n}"))[4]));
    assert!(fifth_writes.len() > 5, "{fifth_writes:?}");
}

#[tokio::test(start_paused = true)]
async fn events_and_relists_do_not_shorten_the_backoff() {
    let fixture = failing().await;
    for second in 1..60 {
        fixture.run_until(second * 1000).await;
        fixture.put("a", json!({"policy": "p"}), second % 2 == 0);
    }
    assert_one_backoff(&fixture.writes("a"));
}

#[tokio::test(start_paused = true)]
async fn a_write_that_succeeds_resets_the_backoff() {
    let fixture = failing().await;
    fixture.run_until(MINUTE).await;
    // The object goes on needing a write, so that only the success can reset its backoff.
    fixture.script().cache_lags = true;
    fixture.script().error = None;
    let failed = fixture.writes("a").len();
    while fixture.script().finished_writes <= failed && fixture.now() < 5 * MINUTE {
        fixture.run_until(fixture.now() + 100).await;
    }
    fixture.script().error = outage();
    fixture.run_until(10 * MINUTE).await;
    assert_one_backoff(&fixture.writes("a")[failed + 1..]);
}

#[tokio::test(start_paused = true)]
async fn a_repair_by_someone_else_resets_the_backoff() {
    let fixture = failing().await;
    fixture.run_until(MINUTE).await;
    fixture.repair("a");
    fixture.run_until(MINUTE + 10).await;
    fixture.drift("a");
    fixture.run_until(2 * MINUTE).await;
    assert_backoff_restarts_at(MINUTE + 10, fixture.writes("a"));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_shows_in_the_findings_until_a_write_succeeds() {
    let fixture = failing().await;
    fixture.script().error = Some(Error::Refused("the value is too long".into()));
    fixture.run_until(50).await;
    for category in [Category::Pending, Category::Unresolved] {
        assert_eq!(fixture.findings(category), ["cannot set the label: the value is too long"]);
    }
    fixture.script().error = None;
    fixture.run_until(1000).await;
    assert!(fixture.findings(Category::Pending).is_empty() && fixture.findings(Category::Unresolved).is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_outage_explains_a_pending_change_and_does_not_make_it_unresolved() {
    let fixture = failing().await;
    fixture.run_until(50).await;
    assert_eq!(fixture.findings(Category::Pending), ["cannot set the label: connection refused"]);
    assert!(fixture.findings(Category::Unresolved).is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_edit_of_a_policy_retries_its_objects_at_once_and_leaves_the_backoff_of_others_alone() {
    let fixture = failing().await;
    fixture.put("b", json!({"policy": "q"}), false);
    fixture.run_until(MINUTE).await;
    fixture.set_policies(&[("p", "2"), ("q", "1")]);
    fixture.run_until(10 * MINUTE).await;
    assert_backoff_restarts_at(MINUTE, fixture.writes("a"));
    assert_one_backoff(&fixture.writes("b"));
}

#[tokio::test(start_paused = true)]
async fn a_resource_that_becomes_readable_again_is_retried_at_once() {
    let fixture = failing().await;
    fixture.run_until(MINUTE).await;
    fixture.caches.set_health(&RESOURCE.into(), Health::Forbidden);
    fixture.caches.set_health(&RESOURCE.into(), Health::Synced);
    fixture.run_until(2 * MINUTE).await;
    assert_backoff_restarts_at(MINUTE, fixture.writes("a"));
}

#[tokio::test(start_paused = true)]
async fn an_access_review_that_changes_nothing_resets_no_backoff() {
    let fixture = failing().await;
    // The review times out, which leaves every write allowed, as it was before.
    tokio::spawn(run_watches(fixture.caches.clone(), silent_client().0, fixture.inputs.metrics.clone()));
    fixture.run_until(MINUTE).await;
    fixture.caches.review_access(&RESOURCE.into());
    assert_eq!(fixture.caches.denied(&RESOURCE.into()), None);
    fixture.run_until(10 * MINUTE).await;
    assert_eq!(fixture.caches.denied(&RESOURCE.into()), Some(BTreeSet::new()));
    assert_one_backoff(&fixture.writes("a"));
}

#[tokio::test(start_paused = true)]
async fn a_lasting_failure_is_held_without_a_gap_until_a_write_succeeds() {
    let fixture = failing().await;
    fixture.script().latency = 1000;
    fixture.run_until(30_000).await;
    // This covers retries in flight, new versions of the object, lost races, and edits of the policy.
    for step in 0..200 {
        assert_eq!(fixture.findings(FAILING), ["cannot set the label: connection refused"], "at step {step}");
        fixture.script().error =
            if step % 50 < 10 { Some(Error::Stale("connection refused".into())) } else { outage() };
        if step % 30 == 0 {
            fixture.set_policies(&[("p", &step.to_string())]);
        }
        fixture.drift("a");
        fixture.run_until(fixture.now() + 100).await;
    }
    fixture.script().error = None;
    fixture.run_until(2 * MINUTE).await;
    assert!(fixture.findings(FAILING).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_short_outage_one_timeout_and_a_few_lost_races_are_not_held() {
    let race = || Some(Error::Stale("conflict".into()));
    for (error, latency, ends) in [(outage(), 0, 9_000), (outage(), 15_000, 16_000), (race(), 4_000, 23_000)] {
        let fixture = failing().await;
        fixture.script().error = error;
        fixture.script().latency = latency;
        while fixture.now() < MINUTE {
            fixture.run_until(fixture.now() + 100).await;
            assert!(fixture.findings(FAILING).is_empty(), "at {} ms", fixture.now());
            fixture.script().error.take_if(|_| fixture.now() >= ends);
        }
        assert!(fixture.writes("a").len() > 1 && fixture.findings(Category::Pending).is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_race_that_is_lost_every_time_is_held() {
    let fixture = failing().await;
    fixture.script().error = Some(Error::Stale("conflict".into()));
    fixture.run_until(MINUTE).await;
    assert_eq!(fixture.findings(FAILING), ["cannot set the label: conflict"]);
}

#[tokio::test(start_paused = true)]
async fn lost_races_do_not_lengthen_the_backoff_of_a_real_failure() {
    let fixture = failing().await;
    fixture.script().error = Some(Error::Stale("conflict".into()));
    fixture.run_until(9_000).await;
    let races = fixture.writes("a").len();
    fixture.script().error = outage();
    fixture.run_until(MINUTE).await;
    assert!(races > 2);
    assert_one_backoff(&fixture.writes("a")[races..]);
}
