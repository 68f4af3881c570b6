//! YAML that the operator itself parses: the settings for recovery and supervision, and the init container template.

use serde::de::DeserializeOwned;
use serde_json::Value;

/// How many times its own length the scalars of a text may take once its aliases are expanded.
const MAX_GROWTH: usize = 8;

/// Parses YAML at a cost in proportion to its length. With the library's default limits, a few hundred bytes of nested
/// aliases expand to over 100 MiB.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, serde_saphyr::Error> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: text.len() },
        budget: serde_saphyr::budget! {
            max_recorded_anchor_events: text.len(),
            max_recorded_anchor_bytes: MAX_GROWTH * text.len(),
            max_total_scalar_bytes: MAX_GROWTH * text.len(),
        },
    };
    serde_saphyr::from_str_with_options(text, options)
}

/// Reads a map of settings, as an annotation or a flag gives it. The error is one line that names the fix.
pub fn parse_settings(text: &str, topic: &str, keys: &[&str], example: &str) -> Result<Value, String> {
    let Ok(Value::Object(fields)) = parse(text) else {
        return Err(format!("write the settings as a YAML map without nested aliases, such as {example}"));
    };
    match fields.keys().find(|key| !keys.contains(&key.as_str())) {
        Some(unknown) => Err(format!("{unknown:?} is not a {topic} setting: use {}", keys.join(", "))),
        None => Ok(fields.into()),
    }
}
