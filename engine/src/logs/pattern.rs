//! A job's `progressPattern`.

use std::collections::BTreeMap;

use regex::bytes::{Regex, RegexBuilder};
use trainyard_api::common::Supervision;

use super::lines::shortened;

/// A search takes time in proportion to the compiled pattern's size, which a short `(x{100}){100}` can make huge.
const LARGEST_COMPILED: usize = 32 << 10;
const MOST_METRICS: usize = 8;
const LONGEST_METRIC: usize = 64;
/// Clients that read JSON numbers as floats hold no larger one exactly.
const LARGEST_STEP: u64 = 1 << 53;

/// A regular expression that has a group named `step`.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

/// What a pattern found in one line.
#[derive(Clone, Debug, PartialEq)]
pub struct Match {
    /// The group `step`.
    pub step: u64,
    /// The group `total`.
    pub total: Option<u64>,
    /// The other named groups.
    pub metrics: BTreeMap<String, String>,
}

impl Pattern {
    /// Compiles a pattern. The error is one line that names the fix.
    pub fn new(text: &str) -> Result<Self, String> {
        if text.chars().count() > Supervision::LONGEST_PATTERN {
            return Err(format!("shorten it to {} characters", Supervision::LONGEST_PATTERN));
        }
        let regex = RegexBuilder::new(text).unicode(false).size_limit(LARGEST_COMPILED).build();
        let regex = regex.map_err(|error| match error {
            regex::Error::CompiledTooBig(_) => {
                "it is too large once compiled: use + or * in place of counts".to_owned()
            }
            error => {
                let report = error.to_string();
                let why = report.lines().next_back().unwrap_or_default().trim_start_matches("error: ");
                format!("{why}: write a regular expression without look-around or back-references")
            }
        })?;
        let pattern = Self(regex);
        if !pattern.0.capture_names().any(|name| name == Some("step")) {
            Err(Supervision::NO_STEP.to_owned())
        } else if pattern.metric_names().count() > MOST_METRICS {
            Err(format!("name at most {MOST_METRICS} groups beside step and total"))
        } else {
            Ok(pattern)
        }
    }

    /// The pattern as the user wrote it.
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }

    /// A line matches only if its `step` is a whole number.
    pub fn find(&self, line: &str) -> Option<Match> {
        let groups = self.0.captures(line.as_bytes())?;
        let text = |name| Some(String::from_utf8_lossy(groups.name(name)?.as_bytes()).trim().to_owned());
        let number = |name| text(name)?.replace([',', '_'], "").parse().ok().filter(|&number| number <= LARGEST_STEP);
        let metric = |name| Some((name, shortened(&text(name)?, LONGEST_METRIC)));
        let metrics = self.metric_names().filter_map(metric).map(|(name, value)| (name.to_owned(), value));
        Some(Match { step: number("step")?, total: number("total"), metrics: metrics.collect() })
    }

    fn metric_names(&self) -> impl Iterator<Item = &str> {
        self.0.capture_names().flatten().filter(|name| !["step", "total"].contains(name))
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}
