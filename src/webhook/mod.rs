//! The mutating webhook: its server, its answers, its certificate and its registration.

mod admission;
mod commons;
mod configuration;
pub mod identity;
mod listener;
mod lookup;
mod review;
pub mod rotation;
mod server;

pub use admission::Admission;
pub use configuration::{Endpoint, Registration, registered_version};
pub use identity::Identities;
pub use listener::Listener;
pub use server::Server;
