//! One request to the API server.

use bytes::Bytes;
use serde_json::Value;
use trainyard_engine::observed::RefusalCause;
use trainyard_engine::resource::Resource;

/// Whatever answers requests: the API server, or the simulation's model of it.
pub trait Server {
    /// Sends one request, and returns the body of the reply.
    fn send(&self, call: Call) -> impl Future<Output = Result<Bytes, RequestError>>;

    /// Whether a request would have to wait for others.
    fn is_busy(&self) -> bool;
}

/// One request.
#[derive(Clone, Debug)]
pub struct Call {
    /// What the request does.
    pub verb: Verb,
    /// The type of the object.
    pub resource: &'static Resource,
    /// The object's namespace. It is empty for a cluster-scoped type.
    pub namespace: String,
    /// The object's name. It is empty for a list.
    pub name: String,
}

/// What a request does. Only [`Verb::GetWhole`] needs more than metadata in its reply.
#[derive(Clone, Debug)]
pub enum Verb {
    /// Reads an object's metadata.
    Get,
    /// Reads an object.
    GetWhole,
    /// Reads the metadata of the objects that match a label selector.
    List(String),
    /// Creates an object. An unknown field is an error.
    Create(Value),
    /// Creates an object without the fields that the API server does not know.
    CreateLeniently(Value),
    /// Applies a JSON patch.
    JsonPatch(Value),
    /// Applies a merge patch.
    MergePatch(Value),
    /// Applies a merge patch to the status.
    MergeStatus(Value),
    /// Replaces the status, if the object is still at this version.
    WriteStatus {
        /// The `resourceVersion`.
        version: u64,
        /// The status.
        status: Value,
    },
    /// Deletes an object, with these `DeleteOptions`.
    Delete(Value),
}

impl Verb {
    /// The verb as RBAC and the audit log call it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Get | Self::GetWhole => "get",
            Self::List(_) => "list",
            Self::Create(_) | Self::CreateLeniently(_) => "create",
            Self::JsonPatch(_) | Self::MergePatch(_) | Self::MergeStatus(_) | Self::WriteStatus { .. } => "patch",
            Self::Delete(_) => "delete",
        }
    }

    /// Whether its reply may be protobuf, of which no labels are read.
    pub fn takes_protobuf(&self) -> bool {
        !matches!(self, Self::Get | Self::GetWhole)
    }

    /// Whether it changes anything.
    pub fn writes(&self) -> bool {
        !matches!(self, Self::Get | Self::GetWhole | Self::List(_))
    }
}

/// Why a request has no result.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
pub enum RequestError {
    /// The server answered with an error.
    #[error("{message}")]
    Refused {
        /// The HTTP status.
        code: u16,
        /// The server's message.
        message: String,
    },
    /// No usable answer came, so the request may or may not have taken effect.
    #[error("no answer from the API server: {0}")]
    Unanswered(String),
}

impl RequestError {
    /// The HTTP status, if there was an answer.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            Self::Unanswered(_) => None,
        }
    }

    /// Whether the object is gone or has changed, which a watch is about to show.
    pub fn is_outdated(&self) -> bool {
        matches!(self.code(), Some(404 | 409))
    }

    /// Why the API server refused a write, if that is the concern of the job's owner and not of the operator's.
    pub fn refusal_cause(&self) -> Option<RefusalCause> {
        let Self::Refused { code, message } = self else { return None };
        // Admission and the allocators of ports and addresses use the codes of validation, for refusals that can pass.
        let may_pass = ["admission webhook", "AdmissionPolicy", "already allocated", "failed to allocate"];
        match code {
            401 | 429 | 503 | 504 => None,
            400 | 413 | 422 if !may_pass.iter().any(|sign| message.contains(sign)) => Some(RefusalCause::Invalid),
            _ => {
                Some(quota_request(message).map_or(RefusalCause::Other, |asked| RefusalCause::Quota(asked.to_owned())))
            }
        }
    }

    /// Whether the object would not fit in the API server's storage. etcd's own refusal comes as an internal error.
    pub fn is_too_large(&self) -> bool {
        let signs = ["too large", "larger than max"];
        matches!(self, Self::Refused { code, message } if *code == 413 || signs.iter().any(|sign| message.contains(sign)))
    }

    /// The fields for which strict validation refused an object, each in quotes.
    pub fn unknown_fields(&self) -> Option<String> {
        let Self::Refused { code: 400, message } = self else { return None };
        let (_, complaints) = message.split_once("strict decoding error: ")?;
        Some(complaints.replace("unknown field ", ""))
    }
}

/// What an object asked of a quota that had no room, such as `pods=1,requests.cpu=2`.
fn quota_request(message: &str) -> Option<&str> {
    let (_, details) = message.split_once("exceeded quota: ")?;
    let (_, amounts) = details.split_once("requested: ")?;
    amounts.split(", ").next()
}

impl From<serde_json::Error> for RequestError {
    fn from(error: serde_json::Error) -> Self {
        Self::Unanswered(format!("unreadable reply: {error}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_refusal_that_can_never_pass_calls_the_object_invalid() {
        let quota = "exceeded quota: q, requested: limits.cpu=2,pods=1, used: pods=4, limited: pods=4";
        for (code, message, cause) in [
            (422, "spec.dnsPolicy: Unsupported value", Some(RefusalCause::Invalid)),
            (422, "spec.ports[0].nodePort: provided port is already allocated", Some(RefusalCause::Other)),
            (422, "spec.clusterIPs: failed to allocate IP 10.96.0.9", Some(RefusalCause::Other)),
            (400, "admission webhook denied the request", Some(RefusalCause::Other)),
            (403, quota, Some(RefusalCause::Quota("limits.cpu=2,pods=1".to_owned()))),
            (429, "too many requests", None),
        ] {
            assert_eq!(RequestError::Refused { code, message: message.to_owned() }.refusal_cause(), cause, "{message}");
        }
    }
}
