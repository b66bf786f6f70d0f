//! Decides which defaults a Pod gets as it is created.
//!
//! The defaults are added to a draft one at a time, and each is checked against the Pod as it is by then. So a Pod
//! that Kubernetes would accept stays one after every step.

mod decider;
mod draft;
mod matching;
mod merge;
mod references;
mod resources;
mod scheduling;
mod security;

pub use self::{
    decider::{Applied, Decision, NewPod, decide},
    matching::{evaluate, matching},
};
