//! Parses durations in the syntax that Kubernetes uses.

use std::time::Duration;

/// Parses a duration in Go's syntax, such as `1h30m`. Returns `None` if it is malformed or negative.
pub fn parse_duration(text: &str) -> Option<Duration> {
    text.parse::<kube::core::Duration>().ok().filter(|duration| !duration.is_negative()).map(Duration::from)
}
