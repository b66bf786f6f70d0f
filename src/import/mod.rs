//! Converts other tools' configuration into Trimtab's. Each tool has one module.

pub mod pdb_controller;
pub mod topomatik;
