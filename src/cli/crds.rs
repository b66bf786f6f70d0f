//! `trimtab crds`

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
    pub fn yaml(&self) -> anyhow::Result<String> {
        let mut crds = features::all(None).crds();
        crds.retain(|crd| self.placement || crd.spec.group == OWN_GROUP);
        Ok(serde_saphyr::to_string_multiple(&crds)?)
    }
}
