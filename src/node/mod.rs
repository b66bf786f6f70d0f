//! NodePolicy: labels, annotations and taints from a node's facts, and staggered delays.

mod api;
mod decide;
mod facts;
mod roster;
mod rules;
mod stagger;

pub use api::NodePolicy;
pub use decide::bid;
pub use facts::NodeFacts;
pub use roster::Rosters;
pub use rules::{EFFECTS, Rules};
