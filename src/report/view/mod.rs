//! The report for people. The sections put their words into a [`View`], and `render` only lays those out.

mod model;
mod render;

pub use self::model::{Remark, Table, Tone, View};
