//! Compiles and evaluates the CEL expressions in predicates. Tenants write them, so their size and cost are
//! limited.

mod compile;
mod evaluate;
mod kubernetes;
mod library;
mod meter;
mod types;
mod value;

pub use self::{
    compile::{Expression, STACK_BYTES},
    evaluate::{Evaluator, Failure},
};
