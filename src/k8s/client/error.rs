//! Errors of API calls, classified by what the caller should do about them.

use std::error::Error as _;

use kube::{
    core::{Status, response::reason},
    runtime::watcher,
};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub enum Error {
    /// The object changed or appeared after it was read. A watch will deliver the new version.
    Stale(String),
    NotFound(String),
    /// The authorizer denied the call, usually because Trimtab lacks an RBAC rule. Some admission plugins answer
    /// in the same way, so `writer` checks this with an access review.
    Forbidden(String),
    /// Validation or admission turned down what was written.
    Refused(String),
    /// The call may succeed if it is retried unchanged.
    Unavailable(String),
}

/// A webhook can deny a write with any code, and the API server passes its status on as it is. So a code has its usual
/// meaning only if the status also has the reason and the details that the API server itself gives with that code.
impl From<&Status> for Error {
    fn from(status: &Status) -> Self {
        let class = match (status.code, status.reason.as_str(), &status.details) {
            (403, reason::FORBIDDEN, Some(details)) if details.causes.is_empty() => Self::Forbidden,
            (409, reason::CONFLICT | reason::ALREADY_EXISTS, Some(_)) => Self::Stale,
            // A failed JSON Patch `test` names neither an object nor a cause.
            (422, reason::INVALID, Some(details)) if details.name.is_empty() && details.causes.is_empty() => {
                Self::Stale
            }
            (400 | 403 | 409 | 413 | 422, ..) | (400..500, reason::UNKNOWN, _) | (404, reason::NOT_FOUND, None) => {
                Self::Refused
            }
            // A ValidatingAdmissionPolicy can choose this code. A bad token has no details.
            (401, _, Some(_)) => Self::Refused,
            (404, ..) => Self::NotFound,
            _ => Self::Unavailable,
        };
        class(status.message.clone())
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_status_is_classed_by_its_code_reason_and_details_whatever_its_message_says() {
        let (none, named, caused) = (json!(null), json!({"name": "a"}), json!({"name": "a", "causes": [{}]}));
        for (code, reason, details, class) in [
            (403, "Forbidden", &named, "Forbidden"),
            (404, "NotFound", &named, "NotFound"),
            (404, "Failed to parse error data", &none, "NotFound"),
            (409, "Conflict", &named, "Stale"),
            (409, "AlreadyExists", &named, "Stale"),
            (422, "Invalid", &json!({}), "Stale"),
            (401, "Unauthorized", &none, "Unavailable"),
            (410, "Expired", &none, "Unavailable"),
            (429, "TooManyRequests", &json!({"retryAfterSeconds": 1}), "Unavailable"),
            (500, "InternalError", &caused, "Unavailable"),
            (500, "", &none, "Unavailable"),
            (401, "Unauthorized", &caused, "Refused"),
            (403, "Forbidden", &caused, "Refused"),
            (422, "Invalid", &caused, "Refused"),
            // Only a webhook answers in these ways.
            (403, "Forbidden", &none, "Refused"),
            (404, "NotFound", &none, "Refused"),
            (409, "Conflict", &none, "Refused"),
            (422, "Invalid", &none, "Refused"),
            (422, "Invalid", &named, "Refused"),
            (404, "", &none, "Refused"),
            (429, "", &none, "Refused"),
        ] {
            for message in ["", r#"admission webhook "w" denied the request"#, r#"User "u" cannot patch"#] {
                let status = json!({"code": code, "reason": reason, "details": details, "message": message});
                let error = Error::from(&serde_json::from_value::<Status>(status.clone()).unwrap());
                assert_eq!(format!("{error:?}"), format!("{class}({message:?})"), "{status}");
            }
        }
    }
}
