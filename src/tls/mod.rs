//! The webhook's certificate: the leader issues and rotates it, and every replica loads it.

mod issuer;
mod loader;
mod rotation;
mod serving;

pub use self::{
    issuer::Issuer,
    loader::{Certificates, Loader, SECRET as CERTIFICATE_SECRET},
    rotation::Rotation,
    serving::{CA, ServingCerts, TlsSettings},
};
