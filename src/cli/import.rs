//! The `trimtab import` command, which prints another tool's configuration as Trimtab's.

use std::path::{Path, PathBuf};

use anyhow::ensure;

use super::output::{print, print_yaml};
use crate::{
    agent_config::Config,
    import::{pdb_controller, topomatik},
};

pub const EXAMPLE: &str = "\
Example:
  $ trimtab import pdb-controller --non-ready-ttl=15m | kubectl apply -f -";

const TOPOMATIK_EXAMPLE: &str = "\
Example:
  $ trimtab import topomatik config.yaml --only agent > agent.yaml
  $ trimtab import topomatik config.yaml --only policy | kubectl apply -f -";

#[derive(clap::Subcommand)]
pub enum Tool {
    /// mikkeloscar/pdb-controller: give it the flags that pdb-controller runs with
    #[command(after_help = EXAMPLE)]
    PdbController(pdb_controller::Flags),
    /// enix/topomatik: prints a NodePolicy, then the agent's configuration
    #[command(after_help = TOPOMATIK_EXAMPLE)]
    Topomatik {
        /// Topomatik's configuration, its Helm values or its ConfigMap
        file: PathBuf,
        /// Print only one of the two documents
        #[arg(long, value_name = "PART")]
        only: Option<Part>,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Part {
    Policy,
    Agent,
}

impl Tool {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::PdbController(flags) => {
                flags.unneeded().for_each(|note| eprintln!("note: {note}"));
                print_yaml(&flags.policy())
            }
            Self::Topomatik { file, only } => from_topomatik(&file, only),
        }
    }
}

fn from_topomatik(path: &Path, only: Option<Part>) -> anyhow::Result<()> {
    let config = Config::read(path, topomatik::parse)?;
    config.unknown_keys.iter().for_each(|key| eprintln!("note: the unknown key {key:?} is left out"));
    let agent = serde_saphyr::to_string(&config)?;
    if let Some(Part::Agent) = only {
        return print(agent);
    }
    ensure!(config.has_templates(), "{} has no labelTemplates or taintTemplates to make a policy of", path.display());
    let topomatik::Import { policy, left_out } = topomatik::import(&config);
    let policy = serde_saphyr::to_string(&policy)?;
    print(if only.is_some() { policy } else { format!("{policy}---\n# For `trimtab agent --config`\n{agent}") })?;
    ensure!(left_out.is_empty(), "the policy lacks what has no exact translation:\n  {}", left_out.join("\n  "));
    Ok(())
}
