//! What the MetadataPolicies want of an object.

use super::rules::MetadataRules;
use crate::keys::{DesiredKeys, KeySource, Round};

pub struct MetadataKeys;

impl KeySource for MetadataKeys {
    fn desired<'p>(&self, round: &Round<'_, 'p>, desired: &mut Vec<DesiredKeys<'p>>) {
        desired
            .extend(round.candidates().filter_map(|(policy, MetadataRules(defaults))| defaults.desired(policy, round)));
    }
}
