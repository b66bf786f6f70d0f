//! The report's section on which workloads are protected, and which nodes can be drained.

mod api;
mod coverage;
mod section;

pub use self::section::BudgetsSection;

#[cfg(test)]
mod tests;
