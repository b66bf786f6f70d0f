//! Tests of the order in which objects are reconciled and written, and of the limits on writes.

use super::fixture::Fixture;

#[tokio::test(start_paused = true)]
async fn an_object_that_is_queued_many_times_is_reconciled_once() {
    let fixture = Fixture::follower().await;
    fixture.list(1);
    (0..5).for_each(|_| fixture.drift("listed-0"));
    fixture.run_until(1000).await;
    assert_eq!(fixture.reconciles(""), [0]);
}

#[tokio::test(start_paused = true)]
async fn an_event_is_reconciled_before_a_resync_that_was_queued_first() {
    let fixture = Fixture::follower().await;
    fixture.list(500);
    fixture.drift("fresh");
    fixture.run_until(1).await;
    assert_eq!(fixture.script().reconciles[0].0, "fresh");
    assert_eq!(fixture.reconciles("listed").len(), 500);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_events_leaves_a_resync_one_reconcile_in_four() {
    let fixture = Fixture::follower().await;
    fixture.drift_many(500);
    fixture.list(500);
    fixture.run_until(1).await;
    assert_eq!(fixture.script().reconciles[..100].iter().filter(|(name, _)| name.starts_with("listed")).count(), 25);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_events_does_not_starve_the_writes_of_a_resync() {
    let fixture = Fixture::leader().await;
    fixture.script().latency = 1000;
    fixture.drift_many(500);
    fixture.list(20);
    fixture.run_until(10_500).await;
    assert_eq!((fixture.writes("listed").len(), fixture.writes("event").len()), (20, 11 * 8 - 20));
}

#[tokio::test(start_paused = true)]
async fn a_resync_of_one_namespace_makes_six_writes_at_a_time() {
    let fixture = Fixture::leader().await;
    fixture.script().latency = 1000;
    fixture.list(20);
    fixture.run_until(10_000).await;
    assert_eq!(fixture.writes(""), [&[0; 6][..], &[1000; 6], &[2000; 6], &[3000; 2]].concat());
}

#[tokio::test(start_paused = true)]
async fn events_in_one_namespace_are_written_eight_at_a_time() {
    let fixture = Fixture::leader().await;
    fixture.script().latency = 1000;
    fixture.drift_many(20);
    fixture.run_until(10_000).await;
    assert_eq!(fixture.writes(""), [&[0; 8][..], &[1000; 8], &[2000; 4]].concat());
}

#[tokio::test(start_paused = true)]
async fn events_take_the_free_slots_without_waiting_for_the_writes_of_a_resync() {
    let fixture = Fixture::leader().await;
    fixture.script().latency = 1000;
    fixture.list(100);
    fixture.run_until(300).await;
    fixture.drift_many(5);
    fixture.run_until(999).await;
    assert_eq!((fixture.writes("listed"), fixture.writes("event")), (vec![0; 6], vec![300; 2]));
}

#[tokio::test(start_paused = true)]
async fn an_object_is_not_written_again_while_its_write_is_in_flight() {
    let fixture = Fixture::leader().await;
    fixture.script().latency = 1000;
    fixture.drift("a");
    fixture.run_until(300).await;
    fixture.drift("a");
    fixture.run_until(600).await;
    fixture.set_policies(&[("p", "2")]);
    fixture.run_until(10_000).await;
    assert_eq!(fixture.writes("a"), [0]);
}

#[tokio::test(start_paused = true)]
async fn objects_that_are_repaired_while_they_wait_are_not_written_and_hold_up_no_other() {
    let fixture = Fixture::leader().await;
    fixture.script().latency = 1000;
    fixture.list(1000);
    fixture.run_until(300).await;
    (6..999).for_each(|n| fixture.put(&format!("listed-{n}"), serde_json::json!({"policy": "none"}), true));
    fixture.run_until(10_000).await;
    assert_eq!(fixture.script().writes[6..], [("listed-999".into(), 1000)]);
}

#[tokio::test(start_paused = true)]
async fn an_object_is_reconciled_again_at_its_requeue_time() {
    let fixture = Fixture::leader().await;
    fixture.script().requeue_at = Some(5000);
    fixture.repair("a");
    fixture.run_until(60_000).await;
    assert_eq!(fixture.reconciles("a"), [0, 5000]);
}

#[tokio::test(start_paused = true)]
async fn a_later_reconcile_replaces_the_requeue_time() {
    let fixture = Fixture::leader().await;
    fixture.script().requeue_at = Some(5000);
    fixture.repair("a");
    fixture.run_until(1000).await;
    fixture.script().requeue_at = Some(8000);
    fixture.repair("a");
    fixture.run_until(60_000).await;
    assert_eq!(fixture.reconciles("a"), [0, 1000, 8000]);
}

#[tokio::test(start_paused = true)]
async fn a_requeue_time_that_is_years_away_is_checked_once_a_day() {
    const DAY: u64 = 24 * 3600 * 1000;
    let fixture = Fixture::follower().await;
    fixture.script().requeue_at = Some(3650 * DAY);
    fixture.repair("a");
    fixture.run_until(DAY + 1000).await;
    assert_eq!(fixture.reconciles("a"), [0, DAY]);
}
