//! Tests the decision on keys. Most tests give it policies and an object, apply its patch, and check the result.

mod affected;
mod cases;
pub mod fixture;
mod guards;
mod ownership;
mod precedence;
mod properties;
mod template_limits;
mod templates;
