//! Simulates a user who keeps creating Services, which a policy should label `team: blue`.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use tokio_util::sync::{CancellationToken, DropGuard};

use crate::fixture::*;

const PACE: Duration = Duration::from_millis(100);

pub struct Stream {
    api: Api,
    made: Arc<AtomicUsize>,
    writer: JoinHandle<Outcome>,
    stop: DropGuard,
}

#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    /// The number of Services that were stored without the label, and so needed a repair.
    pub missed: usize,
    /// The number of writes that failed because the API server was down or still starting.
    pub unanswered: usize,
    refused: Vec<String>,
}

impl Stream {
    pub fn start(api: &Api) -> Self {
        let (made, stop) = (Arc::new(AtomicUsize::new(0)), CancellationToken::new());
        let (writing, count, stopped) = (api.clone(), made.clone(), stop.clone());
        let writer = thread::spawn(move || {
            let mut outcome = Outcome::default();
            let service = json!({"metadata": {"generateName": "s-"}, "spec": {"clusterIP": "None"}});
            while !stopped.is_cancelled() {
                match writing.call("POST", "Service", "json", &service) {
                    Ok(stored) => {
                        outcome.missed += usize::from(label(&stored, "team") != "blue");
                        count.fetch_add(1, Relaxed);
                    }
                    Err(status) if status.reason == "NoAnswer" || status.message.contains("not yet ready") => {
                        outcome.unanswered += 1
                    }
                    Err(status) => outcome.refused.push(status.message),
                }
                thread::sleep(PACE);
            }
            outcome
        });
        let stream = Self { api: api.clone(), made, writer, stop: stop.drop_guard() };
        stream.await_more();
        stream
    }

    /// Returns after a few more writes.
    #[track_caller]
    pub fn await_more(&self) {
        let goal = self.made.load(Relaxed) + 5;
        until(|| self.made.load(Relaxed), |made| *made >= goal);
    }

    /// Stops the writes, asserts that none was refused, and waits until every Service has its label.
    #[track_caller]
    pub fn finish(self) -> Outcome {
        self.await_more();
        drop(self.stop);
        let outcome = self.writer.join().unwrap();
        assert_eq!(outcome.refused, [""; 0]);
        eventually(|| self.api.list("Service?labelSelector=!team").len(), 0);
        self.api.delete("Service");
        outcome
    }

    /// Stops the writes, and asserts that every one succeeded and got its label at admission.
    #[track_caller]
    pub fn finish_unbroken(self) {
        assert_eq!(self.finish(), Outcome::default());
    }
}
