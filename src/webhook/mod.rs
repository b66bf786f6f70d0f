//! The admission webhook: the server, the handling of a review, and the registration with the API server.

mod admission;
mod chart_object;
mod configuration;
mod gaps;
mod handlers;
mod invalid_policies;
mod listener;
mod lookup;
mod peer_quota;
mod plain_path;
mod registrar;
mod review;
mod secret;
mod server;
mod validation;

pub use self::{
    admission::Admission,
    configuration::{CONFIGURATION, Endpoint},
    gaps::Gaps,
    handlers::{Mutator, Review, Rule},
    invalid_policies::InvalidPolicies,
    listener::serve_http,
    plain_path::follow_plain_path,
    registrar::{Registrar, WebhookSetup},
    secret::{KEY_SECRET, TokenLoader, Tokens},
    server::Server,
    validation::Validation,
};
