//! Keeps one named object true to the inputs, whoever edits or deletes it.

use std::{convert::Infallible, fmt::Debug, future::pending, time::Duration};

use futures::{FutureExt, StreamExt};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tracing::warn;

use super::{inputs::Inputs, standing::Standing};
use crate::{
    cluster::{Error, Source, backoff, watch_one},
    repair::Mark,
    rulebook::Rulebook,
};

const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Writes that are further apart than this are no streak.
const CALM: Duration = Duration::from_secs(15);
/// So many in a row are no fight yet: a rotation takes three.
const FREE_WRITES: u32 = 6;
/// How long the watch is given to bring the result of a write.
const ECHO: Duration = Duration::from_secs(1);

pub trait Singleton {
    type Object: Resource + Clone + DeserializeOwned + Debug + Send + 'static;
    const KIND: &'static str;
    const NAME: &'static str;
    const SOURCE: Source;

    fn api(&self) -> Api<Self::Object>;

    async fn mend(&mut self, live: Option<&Self::Object>, rulebook: &Rulebook) -> Result<Mended, Error>;

    /// Waits for a change in what it depends on besides the inputs.
    async fn changed(&mut self) {
        pending().await
    }
}

pub enum Mended {
    AlreadyTrue,
    Written,
    /// To be asked again after this long, if nothing changes before.
    Later(Duration),
}

/// What a watch has said of one object.
pub enum Seen<T> {
    NotYet,
    Absent,
    Present(T),
}

impl<T> From<Option<T>> for Seen<T> {
    fn from(version: Option<T>) -> Self {
        version.map_or(Self::Absent, Self::Present)
    }
}

/// An object that keeps failing, or is fought over, is written ever more rarely.
struct Pacing {
    streak: u32,
    last_mark: Mark,
    last_write: Instant,
}

impl Pacing {
    async fn pause_after_write(&mut self, mark: Mark) {
        let is_a_repeat = self.last_mark == mark && self.last_write.elapsed() < CALM;
        *self =
            Self { streak: if is_a_repeat { self.streak + 1 } else { 0 }, last_mark: mark, last_write: Instant::now() };
        if let Some(excess) = self.streak.checked_sub(FREE_WRITES) {
            sleep(backoff(excess, LONGEST_PAUSE)).await;
        }
    }
}

pub async fn keep<S: Singleton>(mut singleton: S, inputs: &Inputs, standing: watch::Sender<Standing>) -> Infallible {
    let report = |new: Standing| standing.send_if_modified(|old| std::mem::replace(old, new.clone()) != new);
    let fail = |error: &Error| {
        let cause = format!("cannot keep {} {}: {error}", S::KIND, S::NAME);
        inputs.metrics.count_error(S::SOURCE);
        let is_worth_a_warning = match error {
            // An outage is nothing that a person must mend here, so the standing stays.
            Error::Unavailable(_) => true,
            _ => report(Standing::Failing(cause.clone())),
        };
        if is_worth_a_warning {
            warn!(cause, "failing");
        }
    };
    let (mut versions, mut inputs) = (watch_one(singleton.api(), S::NAME), inputs.clone());
    let mut pacing = Pacing { streak: 0, last_mark: Mark::default(), last_write: Instant::now() };
    let (mut seen, mut retry, mut has_written) = (Seen::NotYet, None, false);
    loop {
        // After a write, the version that the watch brings is the one to go on from.
        let mut version = tokio::select! {
            version = versions.next() => version,
            () = inputs.mark_changed(), if !has_written => None,
            () = singleton.changed(), if !has_written => None,
            () = sleep(retry.unwrap_or_default()), if retry.is_some() => None,
        };
        while let Some(news) = version.take().or_else(|| versions.next().now_or_never().flatten()) {
            match news {
                Ok(object) => seen = object.into(),
                // What was last seen stands: a watch that resumes does not say it again.
                Err(error @ Error::Forbidden(_)) if matches!(seen, Seen::NotYet) => fail(&error),
                Err(_) => inputs.metrics.count_error(S::SOURCE),
            }
        }
        (retry, has_written) = (None, false);
        let live = match &seen {
            Seen::NotYet => continue,
            Seen::Absent => None,
            Seen::Present(object) => Some(object),
        };
        let (rulebook, mark) = inputs.current();
        match singleton.mend(live, &rulebook).await {
            Ok(Mended::AlreadyTrue) => drop(report(Standing::Current(mark))),
            Ok(Mended::Later(pause)) => {
                report(Standing::Behind);
                retry = Some(pause);
            }
            Ok(Mended::Written) | Err(Error::Stale(_)) => has_written = true,
            Err(error) => {
                fail(&error);
                has_written = true;
            }
        }
        if has_written {
            pacing.pause_after_write(mark).await;
            retry = Some(ECHO);
        }
    }
}
