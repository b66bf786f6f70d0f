//! `trimtab leftovers`: finds what Trimtab has left in a cluster and no longer looks after, and removes it.

mod clear;
mod decide;
mod scan;

pub use self::{
    clear::{Extent, clear},
    decide::{Leftover, Removal, decide},
    scan::{Scanner, scan},
};
