//! The `trimtab crds` command, which prints the CustomResourceDefinitions as YAML.

use super::output::print;
use crate::{features, policy::api::OWN_GROUP};

const EXAMPLE: &str = "\
Example:
  $ trimtab crds | kubectl apply --server-side -f -";

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// Also those for `run --placement-alone`. Not for an OCM hub, whose own they would replace
    #[arg(long)]
    placement: bool,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let mut crds = features::all(None).crds();
        crds.retain(|crd| self.placement || crd.spec.group == OWN_GROUP);
        print(serde_saphyr::to_string_multiple(&crds)?)
    }
}
