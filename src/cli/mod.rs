//! Parses the command line and runs the subcommand, each of which has a file of its own.

mod agent;
mod completions;
mod crds;
mod import;
mod leftovers;
mod logging;
mod output;
mod plan;
mod report;
mod run;
mod values;

use std::process::ExitCode;

use clap::Parser;

use crate::terminal::printable;

const EXAMPLE: &str = "\
Example:
  $ trimtab plan --policy defaults.yaml";

/// Sets labels, annotations and disruption budgets on Kubernetes objects, and puts them back when they drift.
#[derive(Parser)]
#[command(name = "trimtab", version, after_help = EXAMPLE)]
enum Command {
    /// Serve the webhook and run the reconcilers
    Run(run::Args),
    /// Show what policies would change, in files or in a cluster, and change nothing
    Plan(plan::Args),
    /// Print the cluster's report: what is protected, and which nodes can be drained
    Report(report::Args),
    /// List what is left of Trimtab after an uninstall or a deleted policy, and clear it on request
    Leftovers(leftovers::Args),
    /// On each node: publish that node's facts
    Agent(agent::Args),
    /// Print the CRDs, for `kubectl apply --server-side -f -`
    Crds(crds::Args),
    /// Print the Trimtab configuration that replaces another tool
    #[command(subcommand, after_help = import::EXAMPLE)]
    Import(import::Tool),
    /// Print the script that completes this command in a shell
    Completions(completions::Args),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let _flush = logging::FlushOnExit;
    let outcome = match Command::parse() {
        Command::Run(args) => args.run(),
        Command::Plan(args) => return args.run().unwrap_or_else(|error| fail(&error, plan::EXIT_ERROR)),
        Command::Report(args) => args.run(),
        Command::Leftovers(args) => args.run(),
        Command::Agent(args) => args.run(),
        Command::Crds(args) => args.run(),
        Command::Import(tool) => tool.run(),
        Command::Completions(args) => args.run(<Command as clap::CommandFactory>::command()),
    };
    outcome.map_or_else(|error| fail(&error, 1), |()| ExitCode::SUCCESS)
}

/// Prints the error with its causes, escaped because they may quote text from a cluster or a file.
fn fail(error: &anyhow::Error, code: u8) -> ExitCode {
    logging::print_last(&format!("error: {}", Vec::from_iter(format!("{error:#}").lines().map(printable)).join("\n")));
    code.into()
}
