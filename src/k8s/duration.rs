//! Durations as Kubernetes' users write them.

use std::time::Duration;

/// In Go's syntax, such as `1h30m`, and not negative.
pub fn parse_duration(text: &str) -> Option<Duration> {
    text.parse::<kube::core::Duration>().ok().filter(|duration| !duration.is_negative()).map(Duration::from)
}
