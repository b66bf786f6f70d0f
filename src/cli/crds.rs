//! `trimtab crds`

use crate::{crds, placement};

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
    pub fn yaml(&self) -> anyhow::Result<String> {
        let mut crds = Vec::from_iter(crds::own());
        if self.placement {
            crds.extend(placement::api::crds());
        }
        Ok(serde_saphyr::to_string_multiple(&crds)?)
    }
}
