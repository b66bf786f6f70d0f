//! The type of the durations in the agent's configuration.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::k8s::parse_duration;

const MIN_INTERVAL: Duration = Duration::from_millis(100);
const MAX_INTERVAL: Duration = Duration::from_secs(365 * 24 * 3600);

/// A duration in Go's syntax, which is printed again as it was written.
#[derive(Debug, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub struct Interval(String);

impl Interval {
    /// Returns the duration, clamped to the allowed range. As in Go, zero means that it is not set.
    pub fn duration(interval: &Option<Self>) -> Option<Duration> {
        let duration = parse_duration(&interval.as_ref()?.0).filter(|it| !it.is_zero())?;
        Some(duration.clamp(MIN_INTERVAL, MAX_INTERVAL))
    }
}

impl TryFrom<String> for Interval {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match parse_duration(&text) {
            Some(_) => Ok(Self(text)),
            None => Err(format!("{text:?} is not a duration such as 30s or 1h30m")),
        }
    }
}
