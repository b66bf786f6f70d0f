//! Tests of NodePolicy that need no cluster.

mod decisions;
mod disruptions;
