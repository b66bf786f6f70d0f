//! Parses the command line and runs the subcommand, each of which has a file of its own.

#[cfg(target_os = "linux")]
mod agent;
mod completions;
mod crds;
mod explain;
mod import;
mod leftovers;
mod logging;
mod output;
mod plan;
mod reattach;
mod report;
mod run;
mod values;

use std::{env, path::Path, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::{k8s::ClusterArgs, terminal::printable};

const EXAMPLE: &str = "\
Example:
  $ trimtab plan --policy defaults.yaml";

/// Sets labels, annotations and disruption budgets on Kubernetes objects, and puts them back when they drift.
#[derive(Parser)]
#[command(name = "trimtab", version, after_help = EXAMPLE)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// As with kubectl, every command takes this flag. Those on which it has an effect define it again.
    #[arg(short, long, global = true, hide = true, value_parser = values::dns_label)]
    namespace: Option<String>,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the webhook and run the reconcilers
    Run(run::Args),
    /// Show what policies would change, in files or in a cluster, and change nothing
    Plan(plan::Args),
    /// Show which policy has set what on an object and its Pods, what is held back, and how to opt out
    Explain(explain::Args),
    /// Show which nodes can be drained, what that would cost, and what is protected
    Report(report::Args),
    /// List what is left of Trimtab after an uninstall or a deleted policy, and clear it on request
    Leftovers(leftovers::Args),
    /// Give every Pod that a DrainPolicy has detached back to its ReplicaSet
    Reattach(reattach::Args),
    /// On each node: publish that node's facts
    #[cfg(target_os = "linux")]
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
    let Cli { command, cluster, .. } = parse();
    let outcome = match command {
        Command::Run(args) => args.run(&cluster),
        Command::Plan(args) => return args.run(cluster).unwrap_or_else(|error| fail(&error, plan::EXIT_ERROR)),
        Command::Report(args) => return args.run(&cluster).unwrap_or_else(|error| fail(&error, 1)),
        Command::Explain(args) => args.run(&cluster),
        Command::Leftovers(args) => args.run(&cluster),
        Command::Reattach(args) => args.run(&cluster),
        #[cfg(target_os = "linux")]
        Command::Agent(args) => args.run(&cluster),
        Command::Crds(args) => args.run(),
        Command::Import(tool) => tool.run(),
        Command::Completions(args) => args.run(Cli::command()),
    };
    outcome.map_or_else(|error| fail(&error, 1), |()| ExitCode::SUCCESS)
}

/// Parses the arguments, or exits. Under the name of a kubectl plugin, the usage shows what the user types.
fn parse() -> Cli {
    let is_a_plugin = env::args_os().next().is_some_and(|it| Path::new(&it).ends_with("kubectl-trimtab"));
    let command = Cli::command().bin_name(if is_a_plugin { "kubectl trimtab" } else { "trimtab" });
    Cli::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
}

/// Prints the error with its causes, escaped because they may quote text from a cluster or a file.
fn fail(error: &anyhow::Error, code: u8) -> ExitCode {
    logging::print_last(&format!("error: {}", Vec::from_iter(format!("{error:#}").lines().map(printable)).join("\n")));
    code.into()
}
