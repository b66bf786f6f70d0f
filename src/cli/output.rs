//! Prints the results of commands to standard output.

use std::io::{self, ErrorKind, Write};

use serde::Serialize;

use crate::terminal::Screen;

pub fn print(text: String) -> anyhow::Result<()> {
    ignore_broken_pipe(io::stdout().write_all(text.as_bytes()))
}

/// Prints in colour if the output is a terminal and `NO_COLOR` is not set.
pub fn print_screen(screen: Screen) -> anyhow::Result<()> {
    ignore_broken_pipe(anstream::stdout().write_all(screen.into_text().as_bytes()))
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print(serde_json::to_string_pretty(value)? + "\n")
}

pub fn print_yaml(value: &impl Serialize) -> anyhow::Result<()> {
    print(serde_saphyr::to_string(value)?)
}

/// A closed pipe is not an error, because a reader such as `head` may stop early on purpose.
fn ignore_broken_pipe(written: io::Result<()>) -> anyhow::Result<()> {
    match written {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}
