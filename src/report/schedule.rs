//! Decides when the report is refreshed, from its annotations and from the last refresh.

use std::{ops::RangeInclusive, time::Duration};

use kube::{ResourceExt, api::DynamicObject};
use tokio::time::Instant;

use crate::k8s::parse_duration;

const RECONCILE: &str = "trimtab.dev/reconcile";
const EVERY: &str = "trimtab.dev/reconcile-every";
pub const REQUESTED_AT: &str = "trimtab.dev/requested-at";
pub const INTERVAL_SECONDS: RangeInclusive<u64> = 1..=7 * 24 * 3600;

/// What the report's annotations ask for.
#[derive(Clone, PartialEq)]
pub struct Schedule {
    /// The uid is compared too, because a report that was recreated has to be filled in again.
    uid: Option<String>,
    pub is_paused: bool,
    /// The interval that an annotation sets, or a message that says why the annotation is invalid.
    pub interval: Option<Result<Duration, String>>,
    /// The value of `trimtab.dev/requested-at`. Any change to it asks for a refresh.
    pub request: Option<String>,
}

/// The last refresh that this leader made.
pub struct Refresh {
    pub schedule: Schedule,
    pub began: Instant,
    pub ended: Instant,
}

impl Schedule {
    pub fn of(report: &DynamicObject) -> Self {
        let annotation = |name| report.annotations().get(name);
        Self {
            uid: report.uid(),
            is_paused: annotation(RECONCILE).is_some_and(|value| value.eq_ignore_ascii_case("disabled")),
            interval: annotation(EVERY).map(|text| interval(text)),
            request: annotation(REQUESTED_AT).cloned(),
        }
    }

    pub fn interval_or(&self, default: Duration) -> Duration {
        self.interval.clone().and_then(Result::ok).unwrap_or(default)
    }

    /// Returns when the next refresh is due, or `None` while the report is paused.
    pub fn next_refresh(&self, last: Option<&Refresh>, default: Duration, now: Instant) -> Option<Instant> {
        let due = last.map_or(now, |last| {
            // The pause is at least as long as the last refresh, so that the API server is read for at most half of
            // the time.
            let earliest = last.ended + (last.ended - last.began);
            let interval = self.interval_or(default);
            if *self == last.schedule { earliest.max(last.began + interval) } else { earliest }
        });
        (!self.is_paused).then_some(due)
    }
}

fn interval(text: &str) -> Result<Duration, String> {
    (parse_duration(text).filter(|it| INTERVAL_SECONDS.contains(&it.as_secs())))
        .ok_or_else(|| format!("{EVERY} is passed over: write a duration such as 30s or 1h, from 1s to 168h"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn schedule(uid: &str, annotations: Value) -> Schedule {
        Schedule::of(&serde_json::from_value(json!({"metadata": {"uid": uid, "annotations": annotations}})).unwrap())
    }

    /// Returns the seconds between the start of a refresh that took 2 s and the start of the next.
    fn gap(before: &Schedule, after: &Schedule) -> Option<u64> {
        let began = Instant::now();
        let last = Refresh { schedule: before.clone(), began, ended: began + Duration::from_secs(2) };
        after.next_refresh(Some(&last), Duration::from_secs(300), last.ended).map(|due| (due - began).as_secs())
    }

    #[test]
    fn the_annotation_sets_the_interval_unless_it_is_no_duration_in_range() {
        for (text, seconds) in [("1m", 60), ("1s", 4), ("soon", 300), ("-1m", 300), ("0s", 300), ("999999h", 300)] {
            let every = schedule("a", json!({EVERY: text}));
            assert_eq!(gap(&every, &every), Some(seconds), "{text}");
        }
    }

    #[test]
    fn a_new_request_or_a_new_object_waits_only_as_long_as_the_last_refresh_took() {
        let asked = schedule("a", json!({REQUESTED_AT: "1"}));
        assert_eq!(gap(&asked, &asked), Some(300));
        assert_eq!(gap(&asked, &schedule("a", json!({REQUESTED_AT: "2"}))), Some(4));
        assert_eq!(gap(&asked, &schedule("b", json!({REQUESTED_AT: "1"}))), Some(4));
    }

    #[test]
    fn a_pause_outweighs_a_request() {
        assert_eq!(
            gap(&schedule("a", json!({})), &schedule("a", json!({RECONCILE: "disabled", REQUESTED_AT: "1"}))),
            None
        );
    }
}
