//! Tests of a controller with a scripted reconciler and real caches, on a paused clock.

mod concurrency;
mod expectations;
mod fairness;
mod fixture;
mod leadership;
mod progress;
mod queue;
mod retries;
mod spans;
