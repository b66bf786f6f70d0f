//! Notices another controller undoing Trimtab's writes, and makes those writes ever rarer.

use std::time::Duration;

use tokio::time::Instant;

use crate::k8s::Digest;

/// Making the same write again is the mark of a fight. A stream of different ones is only suspect.
const REPEAT: u32 = 5;
/// A person who tries a few times whether a label comes back stays below this.
const THRESHOLD: u32 = 5 * REPEAT;
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// Longer than two rounds of a controller that acts once a minute.
const SHORTEST_MEMORY: Duration = Duration::from_secs(150);
const SHORTEST_REPORT: Duration = Duration::from_secs(15);

/// The recent writes of one thing.
#[derive(Clone, Debug)]
pub struct Contention {
    score: u32,
    /// `None` for a write that says nothing by being repeated.
    pub what: Option<Digest>,
    last: Instant,
    gap: Duration,
}

impl Contention {
    pub fn after(before: Option<&Self>, what: Option<Digest>, now: Instant) -> Self {
        let Some(before) = before.filter(|before| !before.is_over(now)) else {
            return Self { score: 0, what, last: now, gap: Duration::ZERO };
        };
        let points = if what.is_some() && what == before.what { REPEAT } else { 1 };
        Self { score: before.score.saturating_add(points), what, last: now, gap: now - before.last }
    }

    pub fn is_over(&self, now: Instant) -> bool {
        now > self.last + self.rhythm().max(SHORTEST_MEMORY)
    }

    /// The time before which the write is not to be made again, if that is still to come.
    pub fn paused_until(&self, now: Instant) -> Option<Instant> {
        Some(self.last + self.pause()?).filter(|until| *until > now)
    }

    /// A fight counts as going on between its rounds, so that the status does not flap.
    pub fn reported_until(&self, now: Instant) -> Option<Instant> {
        self.pause().map(|_| self.last + self.rhythm().max(SHORTEST_REPORT)).filter(|until| *until > now)
    }

    fn pause(&self) -> Option<Duration> {
        let rounds = self.score.checked_sub(THRESHOLD)? / REPEAT;
        Some(FIRST_PAUSE.saturating_mul(2u32.saturating_pow(rounds)).min(LONGEST_PAUSE))
    }

    /// How long it takes to be sure that no next round is coming.
    fn rhythm(&self) -> Duration {
        3 * self.gap.max(self.pause().unwrap_or_default()).min(LONGEST_PAUSE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contention(writes: impl IntoIterator<Item = (u64, String)>) -> Contention {
        let start = Instant::now();
        let add = |before: Option<Contention>, (second, what): (u64, String)| {
            Some(Contention::after(before.as_ref(), Some(Digest::of(&what)), start + Duration::from_secs(second)))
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
