//! The labels, annotations and variables that Trainyard defines.

/// Label on a CRD, with the value `true`: Trainyard serves this kind.
pub const SERVED_LABEL: &str = "trainyard.dev/served";
/// Annotation on a job: `runPolicy.recovery` as YAML, for clients that cannot set the field.
pub const RECOVERY_ANNOTATION: &str = "trainyard.dev/recovery";
/// Annotation on a pod: the attempt it belongs to. None means 0.
pub const ATTEMPT_ANNOTATION: &str = "trainyard.dev/attempt";
/// Annotation on a pod: how many pods its replica had before it in this attempt. None means 0.
pub const INCARNATION_ANNOTATION: &str = "trainyard.dev/incarnation";
/// Annotation on a pod: the containers of its template, the main one first. Any other was injected.
pub const CONTAINERS_ANNOTATION: &str = "trainyard.dev/containers";
/// Annotation on a pod or companion: a fingerprint of what it was made from.
pub const FINGERPRINT_ANNOTATION: &str = "trainyard.dev/fingerprint";
/// Annotation on a pod: the fields of its template that the API server does not know, and so dropped.
pub const IGNORED_FIELDS_ANNOTATION: &str = "trainyard.dev/ignored-fields";
/// Variable in every container: the attempt it belongs to.
pub const ATTEMPT_VARIABLE: &str = "TRAINYARD_ATTEMPT";
