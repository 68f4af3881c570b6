//! What a scalar means to kubectl, which follows YAML 1.1: `yes` is true and `0755` is octal.
//!
//! Numbers are left to the library. Its booleans are not used, since it takes any mix of upper and lower case for one.

use k8s_openapi::ByteString;
use serde_json::Value;

/// The value of a scalar. `tag` is a standard tag without its `!!`.
pub fn resolve(text: &str, is_plain: bool, tag: Option<&str>) -> Result<Value, String> {
    match tag {
        Some("binary") => {
            let encoded: String = text.split_whitespace().collect();
            let ByteString(bytes) = serde_json::from_value(encoded.into()).map_err(|_| "is not base64".to_owned())?;
            Ok(String::from_utf8_lossy(&bytes).into())
        }
        Some("bool" | "int" | "float" | "null") => plain(text),
        None if is_plain => plain(text),
        _ => Ok(text.into()),
    }
}

/// Turns whole numbers such as `2.0` into integers, as kubectl does when it converts a manifest to JSON.
pub fn tidy_numbers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(tidy_numbers),
        Value::Object(fields) => fields.values_mut().for_each(tidy_numbers),
        Value::Number(number) if number.is_f64() => {
            if let Ok(whole) = number.as_f64().unwrap_or_default().to_string().parse::<i64>() {
                *value = whole.into();
            }
        }
        _ => {}
    }
}

fn plain(text: &str) -> Result<Value, String> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => false.into(),
        _ if matches!(text.trim_start_matches(['+', '-']), ".inf" | ".Inf" | ".INF" | ".nan" | ".NaN" | ".NAN") => {
            return Err(format!("{text} is not a number that JSON has: put it in quotes"));
        }
        _ => number(text).unwrap_or_else(|| text.into()),
    })
}

fn number(text: &str) -> Option<Value> {
    // The library parses its input as a whole document, in which `--- 1` or `&a 1` would be a number too.
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first))
        || text.contains(char::is_whitespace)
    {
        return None;
    }
    let options = serde_saphyr::options! { legacy_octal_numbers: true };
    let mut value = serde_saphyr::from_str_with_options(text, options).ok().filter(Value::is_number)?;
    tidy_numbers(&mut value);
    Some(value)
}
