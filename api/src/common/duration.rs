use std::borrow::Cow;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A duration as people write it: `90s`, `30m`, `1h 30m`.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct HumanDuration(pub Duration);

impl HumanDuration {
    /// The valid forms, for use in an error message.
    pub const CHOICES: &str = "a number and a unit, such as 90s, 30m or 1h30m";
}

impl JsonSchema for HumanDuration {
    fn schema_name() -> Cow<'static, str> {
        "HumanDuration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let units = "nanos|millis|[num]?s(ec)?|µs|sec(ond)?s?|m|min(ute)?s?|h|h(ou)?rs?|\
                     d|days?|w|w(ee)?ks?|M|months?|y|y(ea)?rs?";
        json_schema!({
            "type": "string",
            "maxLength": 64,
            "x-kubernetes-validations": [{
                "rule": format!("self.matches('^(0|( *[0-9]{{1,19}}([.][0-9]+)? *({units}) *)+)$')"),
                "message": format!("use {}", Self::CHOICES),
            }],
        })
    }
}

impl TryFrom<String> for HumanDuration {
    type Error = humantime::DurationError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        // humantime panics on terms whose sum is just too large, so they are first added up here, one at a time.
        let mut total = Duration::ZERO;
        for term in terms(text.trim()) {
            let term = humantime::parse_duration(term)?;
            total = total.checked_add(term).ok_or(humantime::DurationError::NumberOverflow)?;
        }
        humantime::parse_duration(&text).map(Self)
    }
}

/// Splits a duration after each unit: `1h 30m` gives `1h` and ` 30m`.
fn terms(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let unit = text.find(char::is_alphabetic)?;
        let end = text[unit..].find(|c: char| !c.is_alphabetic()).map_or(text.len(), |length| unit + length);
        let (term, rest) = text.split_at(end);
        text = rest;
        Some(term)
    })
}

impl From<HumanDuration> for String {
    fn from(duration: HumanDuration) -> Self {
        humantime::format_duration(duration.0).to_string()
    }
}
