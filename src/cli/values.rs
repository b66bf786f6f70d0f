//! Flags and values that several subcommands take.

use std::time::Duration;

use crate::{features::placement::HubMode, k8s::parse_duration};

#[derive(clap::Args)]
pub struct PlacementArgs {
    /// Schedule Open Cluster Management's Placements, in place of its placement controller
    #[arg(long, env = "TRIMTAB_PLACEMENT")]
    placement: bool,
    /// The same on a hub without OCM, where Trimtab also checks who may bind and join cluster sets
    #[arg(long, env = "TRIMTAB_PLACEMENT_ALONE")]
    placement_alone: bool,
}

impl PlacementArgs {
    pub fn mode(&self) -> Option<HubMode> {
        self.placement_alone.then_some(HubMode::Alone).or(self.placement.then_some(HubMode::OcmHub))
    }
}

/// In Go's syntax, and within these many seconds.
pub fn duration(least: u64, most: u64) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    move |text| {
        let advice = format!("write a duration such as 30s or 12h, from {least}s to {most}s");
        parse_duration(text).filter(|it| (least..=most).contains(&it.as_secs())).ok_or(advice)
    }
}

pub fn dns_label(text: &str) -> Result<String, String> {
    let is_valid = (1..=63).contains(&text.len())
        && text.trim_matches('-') == text
        && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    if is_valid {
        Ok(text.into())
    } else {
        Err("use 1 to 63 lowercase letters and digits, with \"-\" between them".into())
    }
}
