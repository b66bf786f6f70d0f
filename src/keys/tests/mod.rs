//! Policies and an object go in; the object as its patch leaves it comes out.

mod affected;
mod cases;
pub mod fixture;
mod guards;
mod ownership;
mod precedence;
mod properties;
mod template_limits;
mod templates;
