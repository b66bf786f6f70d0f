//! Tests of NodePolicy that need no cluster.

mod bootstrap;
mod decisions;
mod disruptions;
