//! The labels, annotations and variables that Trainyard defines.

/// Label on a CRD, with the value `true`: Trainyard serves this kind.
pub const SERVED_LABEL: &str = "trainyard.dev/served";
/// Label on a CRD: the [revision](super::crd::REVISION) of its schema. A CRD without it has revision 1.
pub const REVISION_LABEL: &str = "trainyard.dev/schema-revision";
/// Annotation on a job: `runPolicy.supervision` as YAML, for clients that cannot set the field.
pub const SUPERVISION_ANNOTATION: &str = "trainyard.dev/supervision";
/// Annotation on a job: `runPolicy.recovery` as YAML, for clients that cannot set the field.
pub const RECOVERY_ANNOTATION: &str = "trainyard.dev/recovery";
/// Annotation on a Kubeflow job: its [`ServiceMode`](super::ServiceMode).
pub const SERVICES_ANNOTATION: &str = "trainyard.dev/services";
/// Annotation on a pod: the attempt that it belongs to, or after a restart in place the last one for which all pods
/// were new. A pod without it belongs to attempt 0.
pub const ATTEMPT_ANNOTATION: &str = "trainyard.dev/attempt";
/// Annotation on a pod: how many pods its replica had before it in this attempt. A pod without it is the first.
pub const INCARNATION_ANNOTATION: &str = "trainyard.dev/incarnation";
/// Annotation on a pod: the containers of its template, the main one first. Any other container was injected.
pub const CONTAINERS_ANNOTATION: &str = "trainyard.dev/containers";
/// Annotation on a pod or another of a job's objects: a hash of what it was created from, which shows when it is out of
/// date.
pub const FINGERPRINT_ANNOTATION: &str = "trainyard.dev/fingerprint";
/// Annotation on a pod: the fields of its template that the API server does not know, and so dropped.
pub const IGNORED_FIELDS_ANNOTATION: &str = "trainyard.dev/ignored-fields";
/// Variable in every container: the attempt it belongs to.
pub const ATTEMPT_VARIABLE: &str = "TRAINYARD_ATTEMPT";
/// The name of the init container that brings the agent into a pod, and of the volume that holds it.
pub const AGENT_CONTAINER: &str = "trainyard-agent";
