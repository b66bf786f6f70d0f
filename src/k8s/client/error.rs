//! Errors of API calls, classified by what the caller should do about them.

use std::error::Error as _;

use kube::{core::Status, runtime::watcher};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub enum Error {
    /// The object changed or appeared after it was read. A watch will deliver the new version.
    Stale(String),
    NotFound(String),
    /// Trimtab lacks an RBAC rule.
    Forbidden(String),
    /// Validation or admission turned down what was written.
    Refused(String),
    /// The call may succeed if it is retried unchanged.
    Unavailable(String),
}

impl From<&Status> for Error {
    fn from(status: &Status) -> Self {
        let message = status.message.clone();
        let has_causes = status.details.as_ref().is_some_and(|details| !details.causes.is_empty());
        match status.code {
            _ if message.contains("denied the request") => Self::Refused(message),
            409 => Self::Stale(message),
            // A failed JSON Patch `test` is a 422 that names no cause.
            422 if !has_causes => Self::Stale(message),
            404 => Self::NotFound(message),
            // Admission plugins answer 403 too; only the authorizer words it this way.
            403 if message.contains("User \"") && message.contains(" cannot ") => Self::Forbidden(message),
            400 | 403 | 413 | 422 => Self::Refused(message),
            _ => Self::Unavailable(message),
        }
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match &error {
            kube::Error::Api(status) => Self::from(&**status),
            // The innermost cause is the informative one, such as "connection refused".
            _ => Self::Unavailable(
                std::iter::successors(error.source(), |&cause| cause.source())
                    .last()
                    .map_or_else(|| error.to_string(), ToString::to_string),
            ),
        }
    }
}

impl From<watcher::Error> for Error {
    fn from(error: watcher::Error) -> Self {
        use watcher::Error as Watch;
        match error {
            Watch::InitialListFailed(error) | Watch::WatchStartFailed(error) | Watch::WatchFailed(error) => {
                error.into()
            }
            Watch::WatchError(status) => Self::from(&*status),
            Watch::NoResourceVersion => Self::Unavailable(error.to_string()),
        }
    }
}
