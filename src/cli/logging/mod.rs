//! The flags for the log's format and level, and the setup of the logger.

mod queue;

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    io::{IsTerminal, stderr},
    panic,
    sync::{Arc, OnceLock},
    time::Duration,
};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use tracing::{error, level_filters::LevelFilter};
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

use self::queue::LogQueue;
use crate::metrics::DROPPED_LOG_LINES;

/// The process exits after this time even if nobody has read its last lines.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Once the logger is set up, everything for stderr goes through this queue.
static QUEUE: OnceLock<Arc<LogQueue>> = OnceLock::new();

const LEVELS: [&str; 5] = ["error", "warn", "info", "debug", "trace"];

#[derive(clap::Args)]
#[command(next_help_heading = "Logging")]
pub struct LogArgs {
    /// [default: text on a terminal, else json]
    #[arg(long, env = "TRIMTAB_LOG_FORMAT", value_name = "FORMAT")]
    log_format: Option<Format>,
    /// debug adds retries, closed connections and spans; trace adds the libraries' own logs
    #[arg(long, env = "TRIMTAB_LOG_LEVEL", value_name = "LEVEL", default_value = "info", ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(LEVELS).try_map(|level| level.parse::<LevelFilter>()))]
    log_level: LevelFilter,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl LogArgs {
    pub fn init(&self) {
        let filter = match self.log_level {
            LevelFilter::TRACE => Targets::new().with_default(LevelFilter::TRACE),
            level => Targets::new().with_target("trimtab", level),
        };
        let on_terminal = stderr().is_terminal();
        let queue = QUEUE.get_or_init(|| LogQueue::start(stderr(), DROPPED_LOG_LINES.clone()));
        let layer = fmt::layer().with_writer(queue.clone()).with_target(false);
        let layer = match self.log_format.unwrap_or(if on_terminal { Format::Text } else { Format::Json }) {
            Format::Text => layer.with_ansi(on_terminal).boxed(),
            Format::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
        };
        tracing_subscriber::registry().with(layer.with_filter(filter)).init();
        // The default hook writes to stderr itself, and so could block.
        panic::set_hook(Box::new(|panic| {
            let backtrace = Some(Backtrace::capture()).filter(|it| it.status() == BacktraceStatus::Captured);
            error!(cause = panic.to_string(), backtrace = backtrace.map(|it| it.to_string()), "a thread panicked");
        }));
    }
}

/// Prints the process's last message to stderr, after the lines that it has logged.
pub fn print_last(message: &str) {
    match QUEUE.get() {
        Some(queue) => queue.push(format!("{message}\n").as_bytes()),
        None => eprintln!("{message}"),
    }
}

/// Waits a short time for the log to be written when it is dropped, which a panic does too.
pub struct FlushOnExit;

impl Drop for FlushOnExit {
    fn drop(&mut self) {
        if let Some(queue) = QUEUE.get() {
            queue.wait_until_written(FLUSH_TIMEOUT);
        }
    }
}
