//! How long to wait before a failed request or pass is tried again.

use std::time::Duration;

/// The delay after this many failures in a row. It is short at first, since most failures pass.
pub fn retry_delay(earlier_failures: u32) -> Duration {
    match earlier_failures {
        0..5 => Duration::from_millis(250 << earlier_failures),
        5..30 => Duration::from_secs(5),
        _ => Duration::from_secs(30),
    }
}
