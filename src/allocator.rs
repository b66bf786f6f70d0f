//! The binary's allocator. The benchmarks' baseline has this one too.

use mimalloc::{MiMalloc, option_set, sys::mi_option_purge_delay};

#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

/// With the default of a second, what a burst of work has freed adds many MiB to a replica's peak.
const PURGE_DELAY_MILLISECONDS: std::ffi::c_long = 50;

pub fn configure() {
    option_set(mi_option_purge_delay, PURGE_DELAY_MILLISECONDS);
}
