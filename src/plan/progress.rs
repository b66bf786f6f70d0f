//! Shows the progress of a long read on standard error. A read that ends quickly prints nothing.

use std::{
    fmt::Display,
    io::{IsTerminal, stderr},
    time::{Duration, Instant},
};

use crate::terminal::printable;

const QUIET_START: Duration = Duration::from_secs(1);
const REDRAW_EVERY: Duration = Duration::from_millis(100);
/// The interval if standard error is not a terminal. It is longer because each report then adds a line.
const LOG_EVERY: Duration = Duration::from_secs(5);
const ERASE_LINE: &str = "\r\x1b[K";

pub struct ProgressLine {
    objects: usize,
    next_report: Instant,
    /// Whether the terminal shows a line that must be erased at the end.
    has_drawn: bool,
}

impl ProgressLine {
    pub fn start() -> Self {
        Self { objects: 0, next_report: Instant::now() + QUIET_START, has_drawn: false }
    }

    pub fn count_one(&mut self, source: impl Display) {
        self.objects += 1;
        if Instant::now() < self.next_report {
            return;
        }
        let report = printable(&format!("reading {source}: {} objects so far", self.objects));
        self.has_drawn = stderr().is_terminal();
        if self.has_drawn {
            eprint!("{ERASE_LINE}{report}");
        } else {
            eprintln!("{report}");
        }
        self.next_report = Instant::now() + if self.has_drawn { REDRAW_EVERY } else { LOG_EVERY };
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        if self.has_drawn {
            eprint!("{ERASE_LINE}");
        }
    }
}
