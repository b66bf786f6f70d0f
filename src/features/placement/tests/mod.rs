//! Tests of the scheduler. They feed it objects, and feed its writes back to it as new versions.

mod affected;
mod cel;
mod hub;
mod invariant;
mod overlap;
mod pages;
mod scores;
mod selection;
mod spread;
mod steady;
mod world;
