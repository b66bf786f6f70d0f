//! An adaptive limit on a resync's concurrent writes, which makes it yield when the API server slows down.
//!
//! Whatever a write takes beyond the fastest one, it has probably spent in a queue that other clients wait in too. As
//! in TCP Vegas, the limit allows only a few writes to be in that queue.

use std::time::Duration;

use tokio::time::Instant;

/// About this many of a resync's writes may be queued in the API server.
const QUEUED: f64 = 1.5;
/// The limit follows the median of this many writes, so that a few slow namespaces do not lower it.
const WINDOW: usize = 16;
/// The fastest write counts as this much slower after each window, so that a lasting change becomes the new normal.
const FORGETTING: f64 = 1.005;
/// A write that takes longer is probably waiting for a webhook, which loads nobody else. It then no longer counts.
const STALLED: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct ConcurrencyLimit {
    /// There is no limit until a whole window has been measured.
    limit: Option<usize>,
    fastest: Option<Duration>,
    window: Vec<Duration>,
}

impl ConcurrencyLimit {
    /// Takes note of how long a successful write has taken.
    pub fn observe(&mut self, latency: Duration) {
        let fastest = self.fastest.map_or(latency, |fastest| fastest.min(latency));
        self.fastest = Some(fastest);
        self.window.push(latency);
        if self.window.len() == WINDOW {
            self.window.sort();
            let queued_share = 1.0 - fastest.div_duration_f64(self.window[WINDOW / 2]);
            self.limit = (queued_share > 0.0).then(|| (QUEUED / queued_share).ceil() as usize);
            self.fastest = Some(fastest.mul_f64(FORGETTING));
            self.window.clear();
        }
    }

    /// Given when the running writes started, returns the time until which another has to wait unless one ends.
    pub fn full_until(&self, starts: impl Iterator<Item = Instant>) -> Option<Instant> {
        let (limit, now) = (self.limit?, Instant::now());
        let counting = Vec::from_iter(starts.map(|start| start + STALLED).filter(|stalls_at| *stalls_at > now));
        counting.iter().min().copied().filter(|_| counting.len() >= limit)
    }
}
