//! The delay between retries, for everything that retries.

use std::time::Duration;

use backon::{BackoffBuilder, ConstantBuilder, ExponentialBuilder};

const FIRST_DELAY: Duration = Duration::from_millis(100);
/// After this many doublings the delay has reached any limit, so there is no need to count further.
const MOST_DOUBLINGS: u32 = 32;

/// Returns how long to wait after this many failures in a row. The delay starts at 100 ms, doubles, and
/// never exceeds `limit`. It has jitter, so that things which failed together do not retry together.
pub fn backoff(failures: u32, limit: Duration) -> Duration {
    // Jitter makes a delay up to twice as long, so the delays stop growing at half of the limit.
    let delays = ExponentialBuilder::new().with_min_delay(FIRST_DELAY).with_max_delay(limit / 2).with_jitter();
    delays.without_max_times().build().nth(failures.saturating_sub(1).min(MOST_DOUBLINGS) as usize).unwrap_or(limit)
}

/// Makes a delay up to a quarter longer, so that clients which were told the same one do not come back together.
pub(super) fn jittered(delay: Duration) -> Duration {
    let quarter = ConstantBuilder::new().with_delay(delay / 4).with_jitter().build().next();
    delay * 3 / 4 + quarter.unwrap_or(delay / 4).max(delay / 4)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_delay_doubles_up_to_the_limit_and_has_jitter() {
        let millis =
            |failures| BTreeSet::from_iter((0..200).map(|_| backoff(failures, Duration::from_secs(10)).as_millis()));
        for (failures, least, most) in [(1, 100, 200), (2, 200, 400), (5, 1600, 3200), (u32::MAX, 5000, 10_000)] {
            let delays = millis(failures);
            assert!(delays.len() > 20 && delays.iter().all(|it| (least..=most).contains(it)), "{failures}: {delays:?}");
        }
    }
}
