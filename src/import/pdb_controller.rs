//! Converts the flags of mikkeloscar/pdb-controller into a BudgetPolicy.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::{
    features::budget::{BudgetMatch, BudgetPolicy, BudgetPolicySpec, SelectPodsBy, parse_max_unavailable, parse_ttl},
    policy::api::{Controls, DeletionPolicy, Match},
    workloads::WorkloadKind,
};

/// With pdb-controller's defaults, and its `--no-<flag>` and "the last one counts".
#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Flags {
    /// How many pods may be down at once: a number or a percentage
    #[arg(long, default_value = "1", value_name = "PODS", value_parser = parse_max_unavailable)]
    max_unavailable: IntOrString,
    /// Budgets are named <workload>-<suffix>; empty gives the bare name
    #[arg(long, default_value = "pdb-controller", value_name = "SUFFIX", value_parser = suffix)]
    pdb_name_suffix: String,
    /// How long a workload may be unready before it loses its budget; 0s is for ever
    #[arg(long, default_value = "0s", value_name = "DURATION", value_parser = ttl)]
    non_ready_ttl: String,
    /// Select pods by the label parent-resource-hash
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    use_parent_resource_hash: Option<bool>,
    #[arg(long, hide = true, overrides_with = "use_parent_resource_hash")]
    no_use_parent_resource_hash: bool,
    /// Cover Argo Rollouts too
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    enable_rollouts: Option<bool>,
    #[arg(long, hide = true, overrides_with = "enable_rollouts")]
    no_enable_rollouts: bool,
    /// Accepted, and not needed
    #[arg(long, value_name = "DURATION")]
    interval: Option<String>,
    /// Accepted, and not needed
    #[arg(long, value_name = "URL")]
    apiserver: Option<String>,
    /// Accepted, and not needed
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    debug: Option<bool>,
    #[arg(long, hide = true, overrides_with = "debug")]
    no_debug: bool,
}

impl Flags {
    pub fn policy(&self) -> BudgetPolicy {
        let mut resources = BudgetMatch::default().resources;
        resources.extend(self.enable_rollouts.unwrap_or_default().then_some(WorkloadKind::Rollout));
        let spec = BudgetPolicySpec {
            r#match: BudgetMatch { resources, scope: Match { include_system_namespaces: true, ..Match::default() } },
            max_unavailable: self.max_unavailable.clone(),
            non_ready_ttl: Some(self.non_ready_ttl.clone()).filter(|ttl| parse_ttl(ttl) != Ok(None)),
            select_pods_by: match self.use_parent_resource_hash {
                Some(true) => SelectPodsBy::ParentResourceHash,
                _ => SelectPodsBy::Selector,
            },
            name_suffix: self.pdb_name_suffix.clone(),
            default_user_budgets: false,
            deletion_policy: DeletionPolicy::Keep,
            controls: Controls { adopt: true, ..Controls::default() },
            ..BudgetPolicySpec::default()
        };
        BudgetPolicy::new("pdb-controller", spec)
    }

    /// Returns a note for each given flag that has no counterpart in the policy.
    pub fn unneeded(&self) -> impl Iterator<Item = &'static str> {
        let notes = [
            (self.interval.is_some(), "--interval is not needed: Trimtab acts on each change as it happens"),
            (
                self.apiserver.is_some(),
                "--apiserver is not needed: `trimtab run` uses its pod's account, or --kubeconfig",
            ),
            (self.debug.is_some(), "--debug is not needed: `trimtab run` has --log-level"),
        ];
        notes.into_iter().filter_map(|(is_given, note)| is_given.then_some(note))
    }
}

/// Parses a Go duration, and rewrites it in milliseconds if the CRD's narrower syntax would not accept it.
fn ttl(text: &str) -> Result<String, String> {
    let ttl = parse_ttl(text)?.unwrap_or_default();
    let is_plain = text.split_inclusive(char::is_alphabetic).all(|part| {
        let number = part.trim_end_matches(|c: char| c.is_ascii_lowercase());
        number.chars().all(|c| c.is_ascii_digit() || c == '.') && number.trim_matches('.') == number
    });
    Ok(if is_plain { text.into() } else { format!("{}ms", ttl.as_millis()) })
}

fn suffix(text: &str) -> Result<String, String> {
    let is_valid = text.len() <= 63
        && text.trim_matches(['-', '.']) == text
        && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || matches!(c, '-' | '.'));
    let advice = "use up to 63 lowercase letters and digits, with \"-\" or \".\" between them";
    if is_valid { Ok(text.into()) } else { Err(advice.into()) }
}
