//! Decides when an object may be written again: not while a write is under way, not before the cache shows the
//! last write, and after a failure not before its backoff has passed.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use tokio::time::Instant;
use tracing::{debug, warn};

use super::expectation::Expectation;
use crate::k8s::{Caches, Error, ObjectId, backoff};

const LONGEST_BACKOFF: Duration = Duration::from_secs(300);
/// A write that changed nothing causes no watch event, so an expectation has to expire.
const EXPECTATION_TIMEOUT: Duration = Duration::from_secs(2);

/// Why an object's next write has to wait.
pub enum Wait<'a> {
    InFlight,
    /// The cache does not show the last write yet. The expectation expires at this time.
    Expectation(Instant),
    /// The last write failed, and the next may start at this time.
    Retry(&'a Error, Instant),
}

#[derive(Default)]
pub struct WriteTracker {
    in_flight: HashSet<ObjectId>,
    expectations: HashMap<ObjectId, (Expectation, Instant)>,
    failures: HashMap<ObjectId, Failures>,
}

#[derive(Default)]
struct Failures {
    in_a_row: u32,
    /// A write that lost a race has none, since it is tried again as soon as the cache has the winner.
    retry: Option<(Error, Instant)>,
}

impl WriteTracker {
    pub fn start(&mut self, id: &ObjectId) {
        self.in_flight.insert(id.clone());
    }

    pub fn finish(&mut self, id: &ObjectId, result: Result<(), Error>, expectation: Option<Expectation>) {
        self.in_flight.remove(id);
        let mut expect = |expectation, from: Instant| {
            self.expectations.insert(id.clone(), (expectation, from + EXPECTATION_TIMEOUT));
        };
        let Err(error) = result else {
            self.failures.remove(id);
            return expectation.into_iter().for_each(|expectation| expect(expectation, Instant::now()));
        };
        let failures = self.failures.entry(id.clone()).or_default();
        failures.in_a_row = failures.in_a_row.saturating_add(1);
        let retry_at = Instant::now() + backoff(failures.in_a_row, LONGEST_BACKOFF);
        failures.retry = match (&error, expectation) {
            (Error::Stale(_) | Error::NotFound(_), Some(expectation)) => {
                debug!(object = id.to_string(), error = error.to_string(), "overtaken by another write");
                expect(expectation, retry_at);
                None
            }
            _ => {
                warn!(object = id.to_string(), error = error.to_string(), "cannot write");
                Some((error, retry_at))
            }
        };
    }

    /// An object for which no write `is_wanted` any more loses its backoff.
    pub fn wait(&mut self, id: &ObjectId, is_wanted: bool, caches: &Caches) -> Option<Wait<'_>> {
        if self.in_flight.contains(id) {
            return Some(Wait::InFlight);
        }
        if let Some((expectation, expires)) = self.expectations.get(id) {
            if Instant::now() < *expires && !expectation.is_satisfied(caches) {
                return Some(Wait::Expectation(*expires));
            }
            self.expectations.remove(id);
        }
        if !is_wanted {
            self.reset_backoff(id);
        }
        self.failures.get(id)?.retry.as_ref().map(|(error, at)| Wait::Retry(error, *at))
    }

    pub fn reset_backoff(&mut self, id: &ObjectId) {
        self.failures.remove(id);
    }

    /// Whether every write has ended and, as far as is expected, reached the cache.
    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty() && self.expectations.is_empty()
    }
}
