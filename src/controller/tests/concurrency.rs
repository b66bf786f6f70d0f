//! Tests that a resync yields to an API server that slows down under its writes, and only then.

use serde_json::json;

use super::fixture::Fixture;

/// Starts a resync of 3,000 objects in 30 namespaces, and returns how many writes are running after a second.
async fn running_in_a_resync(fixture: &Fixture) -> usize {
    (0..3000).for_each(|n| fixture.put(&format!("team-{}/{n}", n % 30), json!({"policy": "p"}), true));
    fixture.run_until(1001).await;
    fixture.running_writes()
}

#[tokio::test(start_paused = true)]
async fn a_resync_uses_all_of_its_slots_while_that_slows_nothing_down() {
    let fixture = Fixture::leader().await;
    fixture.script().latency = 20;
    assert_eq!(running_in_a_resync(&fixture).await, 8);
}

#[tokio::test(start_paused = true)]
async fn a_resync_yields_if_each_write_slows_the_others_down_but_an_event_does_not() {
    let fixture = Fixture::leader().await;
    fixture.script().latency_per_write = 10;
    assert!((2..=3).contains(&running_in_a_resync(&fixture).await));
    fixture.drift_many(4);
    fixture.run_until(1002).await;
    assert_eq!(fixture.writes("event"), [1001; 4]);
}

#[tokio::test(start_paused = true)]
async fn writes_that_hang_do_not_use_up_the_limit() {
    let fixture = Fixture::leader().await;
    fixture.script().latency_per_write = 10;
    running_in_a_resync(&fixture).await;
    fixture.script().latency = 60_000;
    fixture.run_until(1100).await;
    assert!(fixture.running_writes() <= 3);
    fixture.run_until(3000).await;
    assert_eq!(fixture.running_writes(), 8);
}
