//! Tests that writes which are slow or keep failing leave slots to the others.

use serde_json::json;

use super::fixture::{Fixture, outage};
use crate::policy::Category;

/// Starts a leader whose writes take a second, with 100 objects of the policy `p` in each of these many namespaces.
async fn busy(namespaces: usize, listed: bool) -> Fixture {
    let fixture = Fixture::leader().await;
    fixture.script().latency = 1000;
    for namespace in 0..namespaces {
        (0..100).for_each(|n| fixture.put(&format!("slow-{namespace}/{n}"), json!({"policy": "p"}), listed));
    }
    fixture.run_until(300).await;
    fixture
}

#[tokio::test(start_paused = true)]
async fn a_few_slow_namespaces_do_not_delay_the_same_policy_in_another() {
    for (namespaces, listed) in [(1, false), (1, true), (2, false)] {
        let fixture = busy(namespaces, listed).await;
        fixture.put("other/a", json!({"policy": "p"}), listed);
        fixture.run_until(301).await;
        assert_eq!(fixture.writes("other"), [300], "beside {namespaces} namespaces");
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_is_slow_everywhere_does_not_delay_another() {
    for (listed, slots) in [(false, 11), (true, 8)] {
        let fixture = busy(30, listed).await;
        fixture.put("slow-29/other", json!({"policy": "q"}), listed);
        fixture.run_until(301).await;
        assert_eq!(fixture.writes("slow"), [vec![0; slots], vec![300]].concat());
    }
}

#[tokio::test(start_paused = true)]
async fn a_resync_that_is_slow_everywhere_does_not_delay_an_event() {
    let fixture = busy(30, true).await;
    fixture.drift("slow-0/fresh");
    fixture.run_until(301).await;
    assert_eq!(fixture.writes("slow-0/fresh"), [300]);
}

#[tokio::test(start_paused = true)]
async fn namespaces_take_turns() {
    let fixture = busy(30, false).await;
    fixture.drift("other/a");
    fixture.run_until(5000).await;
    assert_eq!(fixture.writes("other").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn retries_that_time_out_do_not_delay_a_first_write_of_the_same_kind() {
    let fixture = Fixture::leader().await;
    fixture.script().latency = 10_000;
    fixture.script().error = outage();
    fixture.drift_many(60);
    fixture.run_until(200_050).await;
    fixture.drift("fresh");
    fixture.run_until(200_051).await;
    assert_eq!(fixture.writes("fresh"), [200_050]);
}

#[tokio::test(start_paused = true)]
async fn the_retries_of_a_resync_keep_its_priority_and_leave_slots_to_events() {
    let fixture = Fixture::leader().await;
    fixture.script().latency = 1000;
    fixture.script().error = outage();
    fixture.list(1000);
    fixture.run_until(10_500).await;
    assert_eq!(fixture.writes("listed").len(), 11 * 6);
    assert!(fixture.writes("listed-0").len() > 1);
}

#[tokio::test(start_paused = true)]
async fn a_thousand_objects_that_fail_are_retried_about_twenty_times_a_second_and_recover_at_full_speed() {
    let fixture = Fixture::leader().await;
    fixture.script().error = outage();
    fixture.drift_many(1000);
    fixture.run_until(9_500).await;
    assert!((1200..1250).contains(&fixture.writes("").len()), "{}", fixture.writes("").len());
    fixture.script().error = None;
    fixture.run_until(11_000).await;
    assert!(fixture.findings(Category::Pending).is_empty());
}
