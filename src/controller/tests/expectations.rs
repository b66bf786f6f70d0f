//! Tests that a controller waits for its cache to catch up with a write.

use super::fixture::Fixture;
use crate::{k8s::Error, policy::Category};

/// Starts a leader whose first write to `a` succeeds at 10 ms, and does not show in the cache.
async fn lagging() -> Fixture {
    let fixture = Fixture::leader().await;
    fixture.script().latency = 10;
    fixture.script().cache_lags = true;
    fixture.drift("a");
    fixture
}

/// Starts a leader whose first write to `a` loses a race at 10 ms, and runs it until 20 ms.
async fn overtaken(error: Error) -> Fixture {
    let fixture = Fixture::leader().await;
    fixture.script().latency = 10;
    fixture.script().error = Some(error);
    fixture.drift("a");
    fixture.run_until(20).await;
    fixture.script().error = None;
    fixture
}

#[tokio::test(start_paused = true)]
async fn a_write_is_not_repeated_while_the_cache_does_not_show_it() {
    let fixture = lagging().await;
    fixture.run_until(500).await;
    fixture.set_policies(&[("p", "2")]);
    fixture.run_until(1500).await;
    fixture.repair("a");
    fixture.run_until(60_000).await;
    assert!(fixture.reconciles("a").contains(&500));
    assert_eq!(fixture.writes("a"), [0]);
}

#[tokio::test(start_paused = true)]
async fn a_write_is_not_repeated_while_the_cache_shows_it_and_the_reconcilers_index_does_not() {
    let fixture = Fixture::leader().await;
    fixture.script().index = Some([].into());
    fixture.script().cache_lags = true;
    fixture.repair("a");
    fixture.drift("b");
    fixture.run_until(500).await;
    fixture.script().repairs_meanwhile = Some("b");
    fixture.set_policies(&[("p", "2")]);
    fixture.run_until(60_000).await;
    assert_eq!(fixture.writes("b"), [0]);
}

#[tokio::test(start_paused = true)]
async fn the_next_write_starts_as_soon_as_the_cache_has_caught_up() {
    let fixture = lagging().await;
    fixture.run_until(500).await;
    fixture.drift("a");
    fixture.run_until(1000).await;
    assert_eq!(fixture.writes("a"), [0, 500]);
}

#[tokio::test(start_paused = true)]
async fn an_expectation_that_is_never_met_expires_after_two_seconds() {
    let fixture = lagging().await;
    fixture.run_until(3000).await;
    assert_eq!(fixture.writes("a"), [0, 2010]);
}

#[tokio::test(start_paused = true)]
async fn a_lost_race_is_retried_when_the_cache_has_the_winner_and_is_not_reported() {
    // The first time is earlier than any backoff would end, and the second is later.
    for (error, time) in [(Error::Stale("conflict".into()), 30), (Error::NotFound("gone".into()), 1500)] {
        let fixture = overtaken(error).await;
        fixture.run_until(time).await;
        assert_eq!(fixture.findings(Category::Pending), ["set the label"]);
        fixture.drift("a");
        fixture.run_until(60_000).await;
        assert_eq!(fixture.writes("a"), [0, time]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_race_whose_winner_never_arrives_is_retried_two_seconds_after_its_backoff() {
    let fixture = overtaken(Error::Stale("conflict".into())).await;
    fixture.run_until(60_000).await;
    assert!(matches!(fixture.writes("a")[..], [0, 2110..=2212]), "{:?}", fixture.writes("a"));
}
