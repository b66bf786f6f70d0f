//! The admission webhooks: the server, the handling of a review, and the registration with the API server.

mod admission;
mod configuration;
mod handlers;
mod listener;
mod lookup;
mod peer_quota;
mod registrar;
mod review;
mod server;

pub use self::{
    admission::Admission,
    configuration::{CONFIGURATION, Endpoint},
    handlers::{Mutator, Review, Rule, Validator},
    listener::serve_http,
    registrar::{Configuration, Registrar, WebhookSetup},
    server::Server,
};
