//! Keys are labels, annotations and taints. Several features can want keys on one object, so they only say
//! what they want, through a [`KeySource`]. This module merges that, records which keys are Trimtab's, and is
//! the one mutator, reconciler and planner for all of them.

mod admit;
mod affected;
mod copy;
mod decide;
mod decision;
mod desired;
mod draft;
mod guard;
mod history;
mod input;
mod merge;
mod phase;
mod plan;
mod reconcile;
mod record;
mod replaced;
mod seal;
mod selection;
mod services;
mod size;
mod source;
mod templates;
#[cfg(test)]
pub(crate) mod tests;
mod watch;
mod write;

pub use self::{
    copy::{KeyCopy, desired_copies, is_tracking},
    decide::KeySources,
    desired::{DesiredKeys, DesiredValue},
    draft::Draft,
    input::{Disruption, Input},
    phase::{Hold, Phase},
    plan::KeyPlanner,
    reconcile::KeyReconciler,
    record::{Origin, Record, owners},
    seal::Seal,
    source::{KeySource, Round},
    templates::KeyTemplates,
    watch::watch_keys,
};
#[cfg(test)]
pub use self::{decision::Decision, phase::Holds};
