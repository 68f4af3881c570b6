//! Checks on a job's name, and on the names that are derived from it.

use super::Problem;

/// The longest name of a host, a Service or a container, and the longest label value.
pub const MAX_NAME_LENGTH: usize = 63;

/// Checks a name that must be a DNS label (RFC 1123), as a container's must.
pub fn dns_label(field: &str, name: &str) -> Option<Problem> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let valid =
        (1..=MAX_NAME_LENGTH).contains(&name.len()) && name.chars().all(allowed) && name.trim_matches('-') == name;
    (!valid).then(|| {
        let form = "lower-case letters, digits and '-', with a letter or digit at each end";
        Problem::shape(field, format!("{name:?} is not a valid name: use 1 to {MAX_NAME_LENGTH} {form}"))
    })
}

/// Checks a name that a Service's name begins with: a DNS label that starts with a letter (RFC 1035).
pub fn service_name(field: &str, name: &str) -> Option<Problem> {
    dns_label(field, name).or_else(|| {
        name.starts_with(|first: char| first.is_ascii_digit())
            .then(|| Problem::shape(field, format!("{name:?} cannot name a Service: start it with a letter")))
    })
}

/// Checks that the longest name derived from a job's name, such as `<job>-worker-10`, is short enough.
pub fn derived_name(job: &str, longest: &str) -> Option<Problem> {
    let excess = longest.len().checked_sub(MAX_NAME_LENGTH).filter(|&excess| excess > 0)?;
    let fix = match job.len().saturating_sub(excess) {
        0 => "shorten the role's name".to_owned(),
        room => format!("shorten the job's name to at most {room} characters"),
    };
    Some(Problem::shape(
        "metadata.name",
        format!("the name {longest} would be over {MAX_NAME_LENGTH} characters: {fix}"),
    ))
}

/// The total length of `count` names that differ only in their index, which counts from 0. `first` is the length of the
/// first name.
pub fn indexed_bytes(count: u32, first: usize) -> usize {
    let count = count as usize;
    let further_digits: usize = (1..10).map(|power| count.saturating_sub(10_usize.pow(power))).sum();
    count.saturating_mul(first).saturating_add(further_digits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_dns_labels_pass_and_a_service_needs_a_letter_first() {
        for name in ["", "-a", "a-", "A", "a.b", "a_b", "é", &"a".repeat(64)] {
            assert!(dns_label("name", name).is_some(), "{name}");
        }
        assert_eq!(dns_label("name", "1-a"), None);
        assert!(service_name("name", "1-a").unwrap().message.contains("start it with a letter"));
        assert_eq!(service_name("name", &"a".repeat(63)), None);
    }

    #[test]
    fn a_long_derived_name_gives_the_length_that_would_do() {
        let job = "a".repeat(54);
        assert_eq!(derived_name(&job, &format!("{job}-worker-9")), None);
        assert!(derived_name(&job, &format!("{job}-worker-10")).unwrap().message.ends_with("at most 53 characters"));
    }
}
