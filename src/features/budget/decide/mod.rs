//! The decisions on budgets. `workload` picks the next write for one workload, `user_budgets` decides what admission
//! adds to a budget that a user writes, and `repair` adds the same to one that exists.

mod context;
mod desired;
mod group;
mod history;
mod narrow;
mod overrides;
mod repair;
mod step;
mod user_budgets;
mod workload;

pub use self::{
    context::{Context, Winner, namespace_of},
    group::possible_members,
    history::History,
    repair::{decide_repair, repairs_user_budgets},
    step::{NoBudget, Operation, Step},
    user_budgets::{Admitted, FieldChange, SELECTS_NOTHING, admit_budget, defaulted_by, missing_defaults},
    workload::{Decision, decide},
};
