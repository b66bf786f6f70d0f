//! Notices another controller undoing Trimtab's writes, and makes those writes ever rarer.

use std::time::Duration;

use tokio::time::Instant;

use crate::k8s::Digest;

/// The score for repeating a write, which is the clearest sign of contention. A different write scores 1.
const REPEAT_SCORE: u32 = 5;
/// Writes pause from this score on. A person who checks a few times whether a label comes back stays below it.
const THRESHOLD: u32 = 5 * REPEAT_SCORE;
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// A write is remembered for longer than two rounds of a controller that acts once a minute.
const SHORTEST_MEMORY: Duration = Duration::from_secs(150);
const SHORTEST_REPORT: Duration = Duration::from_secs(15);

/// A summary of Trimtab's recent writes to one key or one object.
pub struct Contention {
    score: u32,
    /// The digest of what was last written. It is `None` if repeating that write is no sign of contention.
    pub written: Option<Digest>,
    last_write: Instant,
    /// The time between the last two writes.
    gap: Duration,
}

impl Contention {
    /// Returns the state after one more write.
    pub fn after(before: Option<&Self>, written: Option<Digest>, now: Instant) -> Self {
        let Some(before) = before.filter(|before| !before.is_over(now)) else {
            return Self { score: 0, written, last_write: now, gap: Duration::ZERO };
        };
        let points = if written.is_some() && written == before.written { REPEAT_SCORE } else { 1 };
        Self { score: before.score.saturating_add(points), written, last_write: now, gap: now - before.last_write }
    }

    /// Returns true if the last write is old enough to be forgotten.
    pub fn is_over(&self, now: Instant) -> bool {
        now > self.last_write + self.quiet_period().max(SHORTEST_MEMORY)
    }

    /// Returns the time at which the write may be made again, or `None` if it may be made at once.
    pub fn paused_until(&self, now: Instant) -> Option<Instant> {
        Some(self.last_write + self.pause()?).filter(|until| *until > now)
    }

    /// Returns the time until which a status reports the contention. That outlasts the pause between two writes,
    /// so that the status does not flap.
    pub fn reported_until(&self, now: Instant) -> Option<Instant> {
        self.pause().map(|_| self.last_write + self.quiet_period().max(SHORTEST_REPORT)).filter(|until| *until > now)
    }

    fn pause(&self) -> Option<Duration> {
        let rounds = self.score.checked_sub(THRESHOLD)? / REPEAT_SCORE;
        Some(FIRST_PAUSE.saturating_mul(2u32.saturating_pow(rounds)).min(LONGEST_PAUSE))
    }

    /// Returns how long there must be no write before it is safe to assume that the other controller has stopped.
    fn quiet_period(&self) -> Duration {
        3 * self.gap.max(self.pause().unwrap_or_default()).min(LONGEST_PAUSE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contention(writes: impl IntoIterator<Item = (u64, String)>) -> Contention {
        let start = Instant::now();
        let add = |before: Option<Contention>, (second, written): (u64, String)| {
            Some(Contention::after(before.as_ref(), Some(Digest::of(&written)), start + Duration::from_secs(second)))
        };
        writes.into_iter().fold(None, add).unwrap()
    }

    fn pause_after_repeats(writes: u64, gap: u64) -> Option<u64> {
        contention((0..writes).map(|n| (n * gap, "same".into()))).pause().map(|pause| pause.as_secs())
    }

    #[test]
    fn the_fifth_repeat_starts_a_pause_that_doubles_up_to_five_minutes() {
        let pauses = [5, 6, 7, 8, 200].map(|writes| pause_after_repeats(writes, 0));
        assert_eq!(pauses, [None, Some(2), Some(4), Some(8), Some(300)]);
    }

    #[test]
    fn a_controller_that_acts_once_a_minute_is_noticed_and_an_hourly_edit_is_not() {
        assert_eq!(pause_after_repeats(6, 60), Some(2));
        assert_eq!(pause_after_repeats(100, 3600), None);
    }

    #[test]
    fn a_value_that_never_stops_changing_is_slowed_too_but_later() {
        let changing = |writes: u64| contention((0..writes).map(|n| (n, n.to_string()))).pause();
        assert_eq!((changing(25), changing(26)), (None, Some(FIRST_PAUSE)));
    }
}
