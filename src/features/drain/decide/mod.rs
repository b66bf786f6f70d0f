//! The decisions of DrainPolicy: whether a Deployment is surged, what an eviction is answered, and which Pods are
//! detached and reattached.

mod context;
mod detach;
mod eviction;
mod node;
mod reattach;
mod step;
mod surge;

pub use self::{
    context::Context,
    detach::{Detachment, findings},
    eviction::Answer,
    node::NodeState,
    reattach::{Cleanup, undo},
    step::{Action, Step},
    surge::{NoSurge, OPT_OUT, Surge},
};
