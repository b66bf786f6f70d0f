//! Shows the progress of long work on standard error. Work that ends quickly prints nothing.

use std::{
    fmt::Display,
    io::{IsTerminal, stderr},
    time::{Duration, Instant},
};

use crate::terminal::printable;

const REDRAW_EVERY: Duration = Duration::from_millis(200);
/// The interval if standard error is not a terminal. It is longer because each report then adds a line.
const LOG_EVERY: Duration = Duration::from_secs(5);
const ERASE_LINE: &str = "\r\x1b[K";
const BAR_WIDTH: usize = 30;

pub struct ProgressLine {
    is_terminal: bool,
    last_report: Instant,
    /// Whether the terminal shows a line that must be erased at the end.
    has_drawn: bool,
}

impl ProgressLine {
    pub fn start() -> Self {
        Self { is_terminal: stderr().is_terminal(), last_report: Instant::now(), has_drawn: false }
    }

    /// Shows this text, unless the last one was shown a moment ago.
    pub fn show(&mut self, text: impl Display) {
        if self.last_report.elapsed() < if self.is_terminal { REDRAW_EVERY } else { LOG_EVERY } {
            return;
        }
        let text = printable(&text.to_string());
        (self.has_drawn, self.last_report) = (self.is_terminal, Instant::now());
        if self.is_terminal { eprint!("{ERASE_LINE}{text}") } else { eprintln!("{text}") }
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        if self.has_drawn {
            eprint!("{ERASE_LINE}");
        }
    }
}

/// Yields the items, and shows a bar of how many have been taken.
pub fn with_progress<T>(
    what: &'static str,
    items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
) -> impl Iterator<Item = T> {
    let (items, mut line) = (items.into_iter(), ProgressLine::start());
    let total = items.len();
    items.enumerate().map(move |(done, item)| {
        line.show(format_args!("{what} [{:BAR_WIDTH$}] {done} of {total}", "#".repeat(BAR_WIDTH * done / total)));
        item
    })
}
