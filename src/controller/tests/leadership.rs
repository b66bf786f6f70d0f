//! Tests that only the leader writes.

use std::time::Duration;

use super::fixture::{Fixture, outage};
use crate::{controller::Leadership, policy::Category};

#[tokio::test(start_paused = true)]
async fn a_replica_that_does_not_lead_reconciles_and_does_not_write() {
    let fixture = Fixture::follower().await;
    fixture.drift("a");
    fixture.run_until(60_000).await;
    assert_eq!(fixture.findings(Category::Pending), ["set the label"]);
    assert_eq!((fixture.reconciles("a"), fixture.writes("a")), (vec![0], vec![]));
}

#[tokio::test(start_paused = true)]
async fn gaining_leadership_resyncs_every_object() {
    let fixture = Fixture::follower().await;
    fixture.drift_many(3);
    fixture.run_until(1000).await;
    fixture.lead();
    fixture.run_until(60_000).await;
    assert_eq!(fixture.writes(""), [1000; 3]);
}

#[tokio::test(start_paused = true)]
async fn renewing_leadership_resyncs_nothing() {
    let fixture = Fixture::leader().await;
    fixture.repair("a");
    fixture.run_until(1000).await;
    fixture.lead();
    fixture.run_until(60_000).await;
    assert_eq!(fixture.reconciles("a"), [0]);
}

#[tokio::test(start_paused = true)]
async fn losing_leadership_aborts_the_writes_in_flight_and_starts_no_more() {
    let fixture = Fixture::leader().await;
    fixture.script().latency = 1000;
    fixture.list(20);
    fixture.run_until(500).await;
    fixture.leadership.send_replace(Leadership::default());
    fixture.run_until(60_000).await;
    assert_eq!(fixture.writes(""), [0; 6]);
    assert_eq!(fixture.script().finished_writes, 0);
}

#[tokio::test(start_paused = true)]
async fn aborted_writes_are_made_when_leadership_returns() {
    let fixture = Fixture::leader().await;
    fixture.script().latency = 1000;
    fixture.list(6);
    fixture.run_until(500).await;
    fixture.leadership.send_replace(Leadership::default());
    fixture.run_until(600).await;
    fixture.lead();
    fixture.run_until(60_000).await;
    assert_eq!(fixture.writes(""), [[0; 6], [600; 6]].concat());
}

#[tokio::test(start_paused = true)]
async fn leadership_that_runs_out_by_the_clock_stops_writes_although_nothing_announces_it() {
    let fixture = Fixture::follower().await;
    fixture.leadership.send_replace(Leadership::lasting(Duration::from_secs(10)));
    fixture.script().error = outage();
    fixture.drift("retried");
    fixture.run_until(10_000).await;
    fixture.drift("late");
    fixture.run_until(600_000).await;
    assert!(fixture.writes("retried").len() > 5);
    assert!(fixture.writes("").iter().all(|time| *time < 10_000), "{:?}", fixture.script().writes);
}
