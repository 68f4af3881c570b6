//! Kubernetes quantities, in integers, so that ten times `100m` is exactly `1`.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};
use serde_json::Value;

const NANOS_PER_UNIT: i128 = 1_000_000_000;
/// Each suffix stands for 1000 times the one before.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// Each suffix stands for 1024 times the one before.
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// An amount of a resource, such as `500m` or `2Gi`. As in Kubernetes, what is finer than `1n` is rounded up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    nanos: i128,
    /// Whether it prints in powers of 1024. Comparisons ignore this.
    binary: bool,
}

/// Why some text is not a [`Quantity`].
#[derive(Clone, Copy, Debug, Eq, PartialEq, thiserror::Error)]
pub enum QuantityError {
    /// It is not a number with an optional suffix.
    #[error("must be a quantity, such as 2, 0.5, 500m or 4Gi")]
    Malformed,
    /// It is far beyond any real amount.
    #[error("is too large or has too many digits")]
    OutOfRange,
}

impl Quantity {
    /// Reads a JSON string or number.
    pub fn from_json(value: &Value) -> Result<Self, QuantityError> {
        match value {
            Value::String(text) => text.trim().parse(),
            Value::Number(number) => number.to_string().parse(),
            _ => Err(QuantityError::Malformed),
        }
    }

    /// Whether it has no fraction.
    pub fn is_whole(self) -> bool {
        self.nanos % NANOS_PER_UNIT == 0
    }

    /// The number of whole units, if it is not negative and fits.
    pub fn units(self) -> Option<u32> {
        (self.nanos / NANOS_PER_UNIT).try_into().ok()
    }

    /// The sum, which saturates. It prints with the kind of suffix, binary or decimal, of the first operand that is not
    /// zero.
    pub fn plus(self, other: Self) -> Self {
        let binary = if self.nanos == 0 { other.binary } else { self.binary };
        Self { nanos: self.nanos.saturating_add(other.nanos), binary }
    }

    /// The product, which saturates.
    pub fn times(self, count: u32) -> Self {
        Self { nanos: self.nanos.saturating_mul(count.into()), ..self }
    }
}

impl From<u32> for Quantity {
    fn from(units: u32) -> Self {
        Self { nanos: i128::from(units) * NANOS_PER_UNIT, binary: false }
    }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
            return Err(QuantityError::Malformed);
        }
        let (factor, exponent) = scale(suffix).ok_or(QuantityError::Malformed)?;
        let nanos = nanos(whole, fraction.trim_end_matches('0'), factor, exponent).ok_or(QuantityError::OutOfRange)?;
        Ok(Self { nanos: if text.starts_with('-') { -nanos } else { nanos }, binary: factor > 1 })
    }
}

/// What a suffix multiplies by: a power of 1024, and an exponent of ten.
fn scale(suffix: &str) -> Option<(u128, i32)> {
    let binary = BINARY_SUFFIXES.into_iter().zip(0..).map(|(name, step)| (name, (1 << (10 * step), 0)));
    let decimal = DECIMAL_SUFFIXES.into_iter().zip(-3..).map(|(name, step)| (name, (1, 3 * step)));
    match binary.chain(decimal).find(|(name, _)| *name == suffix) {
        Some((_, scale)) => Some(scale),
        None => Some((1, suffix.strip_prefix(['e', 'E'])?.parse().ok()?)),
    }
}

fn nanos(whole: &str, fraction: &str, factor: u128, exponent: i32) -> Option<i128> {
    let digits = format!("0{whole}{fraction}").parse::<u128>().ok()?.checked_mul(factor)?;
    let shift = exponent.checked_add(9)?.checked_sub(fraction.len().try_into().ok()?)?;
    let power = 10_u128.saturating_pow(shift.unsigned_abs());
    if shift < 0 { digits.div_ceil(power) } else { digits.checked_mul(power)? }.try_into().ok()
}

/// Kubernetes' canonical form: no fraction, and the largest suffix that loses nothing.
impl fmt::Display for Quantity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let binary = self.binary && self.nanos % NANOS_PER_UNIT == 0 && self.nanos / NANOS_PER_UNIT >= 1024;
        let (mut number, base, suffixes) = match self.nanos {
            0 => return out.write_str("0"),
            nanos if binary => (nanos / NANOS_PER_UNIT, 1024, &BINARY_SUFFIXES[..]),
            nanos => (nanos, 1000, &DECIMAL_SUFFIXES[..]),
        };
        let mut suffixes = suffixes.iter().copied();
        let mut suffix = suffixes.next().unwrap_or_default();
        while number % base == 0
            && let Some(larger) = suffixes.next()
        {
            (number, suffix) = (number / base, larger);
        }
        write!(out, "{number}{suffix}")
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Quantity {}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn quantity(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn strings_and_numbers_print_in_canonical_form() {
        for (written, canonical) in [
            (json!("1.5"), "1500m"),
            (json!(0.1), "100m"),
            (json!(2), "2"),
            (json!(1e21), "1000E"),
            (json!("1.5Gi"), "1536Mi"),
            (json!("0.5Ki"), "512"),
            (json!("1024Mi"), "1Gi"),
            (json!("1024"), "1024"),
            (json!("12e6"), "12M"),
            (json!("1E"), "1E"),
            (json!("1E3"), "1k"),
            (json!("-.5"), "-500m"),
            (json!("+5."), "5"),
            (json!("0.1n"), "1n"),
            (json!("1e-999"), "1n"),
            (json!("0Gi"), "0"),
            (json!("9007199254740993"), "9007199254740993"),
        ] {
            assert_eq!(Quantity::from_json(&written).unwrap().to_string(), canonical, "{written}");
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", ".", "Gi", "1GB", "1 Gi", "1.2.3", "--1", "1e", "1K", "١"] {
            assert_eq!(text.parse::<Quantity>(), Err(QuantityError::Malformed), "{text}");
        }
        for text in ["1e30", "1e2147483647", "999999999999999Ei", &"9".repeat(50)] {
            assert_eq!(text.parse::<Quantity>(), Err(QuantityError::OutOfRange), "{text}");
        }
        assert_eq!(Quantity::from_json(&json!(true)), Err(QuantityError::Malformed));
    }

    #[test]
    fn arithmetic_is_exact_and_saturates() {
        assert_eq!(quantity("0.1").plus(quantity("0.2")), quantity("300m"));
        assert_eq!(Quantity::default().plus(quantity("512Mi")).times(6).to_string(), "3Gi");
        let most = quantity("1e29").times(u32::MAX);
        assert_eq!(most.plus(most), most);
    }

    proptest! {
        #[test]
        fn what_is_printed_reads_back_the_same(
            text in "[+-]?[0-9]{0,25}(\\.[0-9]{0,25})?([numkMGTPE]|[KMGTPE]i|e-?[0-9]{1,11})?",
        ) {
            if let Ok(parsed) = text.parse::<Quantity>() {
                prop_assert_eq!(parsed.to_string().parse(), Ok(parsed));
            }
        }
    }
}
