//! The flags for the log's format and level, and the setup of the logger.

use std::io::{IsTerminal, stderr};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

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
        let layer = fmt::layer().with_writer(stderr).with_target(false);
        let layer = match self.log_format.unwrap_or(if on_terminal { Format::Text } else { Format::Json }) {
            Format::Text => layer.with_ansi(on_terminal).boxed(),
            Format::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
        };
        tracing_subscriber::registry().with(layer.with_filter(filter)).init();
    }
}
