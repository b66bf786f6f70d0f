//! Hands log lines to a thread that writes them, so that nothing else waits when the log is not read.

use std::{
    io::{self, Write},
    mem,
    sync::Arc,
    thread,
    time::Duration,
};

use parking_lot::{Condvar, Mutex, MutexGuard};
use prometheus_client::metrics::counter::Counter;
use tracing::warn;

/// New lines are dropped while this many bytes are waiting, which is about 5,000 lines.
const CAPACITY: usize = 1 << 20;
/// Lines gather for this long before they are written, because waking the thread for each costs more than a review.
const GATHERING: Duration = Duration::from_millis(2);

/// Each write to the queue is one line of the log, which is kept or dropped whole.
pub struct LogQueue {
    state: Mutex<State>,
    changed: Condvar,
    dropped: Counter,
}

#[derive(Default)]
struct State {
    waiting: Vec<u8>,
    is_writing: bool,
}

impl LogQueue {
    /// Starts the thread that writes to `output`. `dropped` counts the lines that never get there.
    pub fn start(output: impl Write + Send + 'static, dropped: Counter) -> Arc<Self> {
        let queue = Arc::new(Self { state: Mutex::default(), changed: Condvar::new(), dropped });
        let shared = queue.clone();
        thread::spawn(move || shared.write_to(output));
        queue
    }

    fn write_to(&self, mut output: impl Write) {
        let mut reported = 0;
        loop {
            let lines = self.take();
            if output.write_all(&lines).is_err() {
                self.dropped.inc_by(memchr::memchr_iter(b'\n', &lines).count() as u64);
                continue;
            }
            // The agent serves no metrics, so the log tells of its own gaps. The queue is emptied first to make room.
            let dropped = self.dropped.get();
            if dropped > reported {
                let older = mem::take(&mut self.state.lock().waiting);
                warn!(lines = dropped - reported, "log lines were dropped, because the log was not read in time");
                self.state.lock().waiting.splice(..0, older);
                reported = dropped;
            }
        }
    }

    /// Notes that the last lines have been written, and waits for more.
    fn take(&self) -> Vec<u8> {
        let mut state = self.state.lock();
        state.is_writing = false;
        self.changed.notify_all();
        self.changed.wait_while(&mut state, |state| state.waiting.is_empty());
        state.is_writing = true;
        MutexGuard::unlocked(&mut state, || thread::sleep(GATHERING));
        mem::take(&mut state.waiting)
    }

    /// Adds a line even if the queue is full.
    pub fn push(&self, line: &[u8]) {
        self.state.lock().waiting.extend_from_slice(line);
        self.changed.notify_all();
    }

    /// Returns false if some lines are still not written after this time.
    pub fn wait_until_written(&self, timeout: Duration) -> bool {
        let is_busy = |state: &mut State| state.is_writing || !state.waiting.is_empty();
        !self.changed.wait_while_for(&mut self.state.lock(), is_busy, timeout).timed_out()
    }
}

impl Write for &LogQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let is_full = self.state.lock().waiting.len() >= CAPACITY;
        if is_full {
            self.dropped.inc();
        } else {
            self.push(line);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    const LONG_ENOUGH: Duration = Duration::from_secs(60);

    #[test]
    fn every_line_is_written_whole_and_in_order_or_is_counted() {
        let ((reader, writer), dropped) = (io::pipe().unwrap(), Counter::default());
        let queue = LogQueue::start(writer, dropped.clone());
        for number in 0..10_000 {
            (&*queue).write_all(format!("{number:01000}\n").as_bytes()).unwrap();
        }
        queue.push(b"last\n");
        assert!(!queue.wait_until_written(Duration::from_millis(10)));

        let lines = BufReader::new(reader).lines().map(Result::unwrap);
        let lines = Vec::from_iter(lines.take_while(|line| line != "last"));
        assert!(lines.is_sorted() && lines.iter().all(|line| line.len() == 1000));
        assert!((CAPACITY..3 * CAPACITY).contains(&(lines.len() * 1001)), "{} lines were kept", lines.len());
        assert_eq!(lines.len() as u64 + dropped.get(), 10_000);
        assert!(queue.wait_until_written(LONG_ENOUGH));
    }

    #[test]
    fn lines_for_a_closed_pipe_are_counted() {
        let (writer, dropped) = (io::pipe().unwrap().1, Counter::default());
        let queue = LogQueue::start(writer, dropped.clone());
        // A process that another test is starting may hold the pipe's other end for a moment.
        assert!((0..10_000).any(|_| {
            queue.push(b"a\n");
            queue.wait_until_written(LONG_ENOUGH) && dropped.get() > 0
        }));
        queue.push(b"b\nc\n");
        assert!(queue.wait_until_written(LONG_ENOUGH));
        assert_eq!(dropped.get(), 3);
    }
}
