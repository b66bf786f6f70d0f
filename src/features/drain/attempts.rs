//! Remembers since when each Pod's eviction has been asked for, where the note on the Pod cannot tell.

use std::{collections::HashMap, ops::Range, sync::Arc};

use jiff::Timestamp;

use super::records::Request;

/// The times of the first and the latest attempt to evict each Pod, by its uid.
#[derive(Default)]
pub struct Attempts(HashMap<Arc<str>, Range<Timestamp>>);

impl Attempts {
    /// Records an attempt, and returns the time of the first. After a pause of [`Request::LIFETIME`], that is `now`.
    pub fn record(&mut self, uid: &Arc<str>, now: Timestamp) -> Timestamp {
        self.0.retain(|_, times| now < times.end + Request::LIFETIME);
        let times = self.0.entry(uid.clone()).or_insert(now..now);
        times.end = now;
        times.start
    }
}
