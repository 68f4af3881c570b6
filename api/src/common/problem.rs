use super::Lenient;

/// Something wrong with a job's spec: where, and what to change.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
#[error("{field}: {message}")]
pub struct Problem {
    /// The field's path, such as `spec.runPolicy.backoffLimit`.
    pub field: String,
    /// What is wrong and how to fix it.
    pub message: String,
    /// What the problem means for a job that already has pods. A job that has had no pods fails with any problem.
    pub severity: Severity,
}

/// How much of a job a [`Problem`] affects.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Severity {
    /// One setting is unusable. It is taken as unset, and the job goes on.
    Setting,
    /// It is unclear which pods the job should have. The pods that it has are still watched, but none is created or
    /// removed by scaling.
    Shape,
}

impl Problem {
    /// A problem of [`Severity::Setting`].
    pub fn setting(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { field: field.into(), message: message.into(), severity: Severity::Setting }
    }

    /// A problem of [`Severity::Shape`].
    pub fn shape(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { field: field.into(), message: message.into(), severity: Severity::Shape }
    }

    /// The problem with the setting `name` of the object at `path`, if it is below `least`.
    pub fn below(path: &str, name: &str, value: Option<impl Into<i64>>, least: i64) -> Option<Self> {
        let value = value.map(Into::into).filter(|&value| value < least)?;
        Some(Self::setting(format!("{path}.{name}"), format!("{value} is too low: use {least} or more")))
    }

    /// The problem with the setting `name` of the object at `path`, if it is invalid. `choices` lists the valid values.
    pub fn invalid<T>(path: &str, name: &str, value: Option<&Lenient<T>>, choices: &str) -> Option<Self> {
        let Lenient::Invalid(value) = value? else { return None };
        Some(Self::setting(format!("{path}.{name}"), format!("{value} is not valid: use {choices}")))
    }
}
