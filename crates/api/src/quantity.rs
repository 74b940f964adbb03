//! Kubernetes quantities, parsed exactly.

use std::{borrow::Cow, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, de};

/// An amount as it was written, such as `8Gi`, `500m` or `1e9`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Quantity(pub String);

/// What to do with a fraction of the unit. Requests round up and capacity rounds down.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    /// To the next whole unit.
    Up,
    /// To the last whole unit.
    Down,
}

/// Text that is no quantity.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity; write it like 8Gi, 500m or 2")]
pub struct InvalidQuantity(String);

impl Quantity {
    /// In whole units, such as bytes. Amounts past the range of the result stop at its ends, as in Kubernetes.
    pub fn units(&self, rounding: Rounding) -> Result<i64, InvalidQuantity> {
        self.scaled(0, rounding)
    }

    /// In thousandths.
    pub fn millis(&self, rounding: Rounding) -> Result<i64, InvalidQuantity> {
        self.scaled(3, rounding)
    }

    /// In the unit that the planner uses for `resource`.
    pub fn of(&self, resource: &str, rounding: Rounding) -> Result<i64, InvalidQuantity> {
        if resource == "cpu" { self.millis(rounding) } else { self.units(rounding) }
    }

    fn scaled(&self, decimal_places: i64, rounding: Rounding) -> Result<i64, InvalidQuantity> {
        let invalid = || InvalidQuantity(self.0.clone());
        let text = self.0.trim();
        let is_negative = text.starts_with('-');
        let text = text.strip_prefix(['+', '-']).unwrap_or(text);
        let (number, suffix) =
            text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') || whole.len() + fraction.len() == 0 {
            return Err(invalid());
        }
        let (power_of_two, power_of_ten) = powers(suffix).ok_or_else(invalid)?;

        // Long multiplication on the digits, so that no length of input loses precision.
        let mut digits: Vec<u8> = whole.bytes().chain(fraction.bytes()).rev().map(|digit| digit - b'0').collect();
        let mut carry = 0_u128;
        for digit in &mut digits {
            carry += u128::from(*digit) << power_of_two;
            (*digit, carry) = ((carry % 10) as u8, carry / 10);
        }
        digits.extend(
            std::iter::successors(Some(carry), |rest| Some(rest / 10))
                .take_while(|&rest| rest > 0)
                .map(|rest| (rest % 10) as u8),
        );
        let shift = i64::from(power_of_ten) + decimal_places - fraction.len() as i64;
        let (dropped, kept) = digits.split_at(usize::try_from(-shift).unwrap_or(0).min(digits.len()));
        let value =
            kept.iter().rev().fold(0_i64, |value, &digit| value.saturating_mul(10).saturating_add(digit.into()));
        let value = value.saturating_mul(10_i64.saturating_pow(shift.clamp(0, 20) as u32));
        let rounds_away = dropped.iter().any(|&digit| digit > 0) && (rounding == Rounding::Up) != is_negative;
        let value = value.saturating_add(rounds_away.into());
        Ok(if is_negative { -value } else { value })
    }
}

fn powers(suffix: &str) -> Option<(u32, i32)> {
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().zip(1..).find(|(known, _)| **known == suffix);
    let decimal =
        ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].iter().zip(-3..).find(|(known, _)| **known == suffix);
    match (binary, decimal) {
        (Some((_, step)), _) => Some((10 * step, 0)),
        (_, Some((_, step))) => Some((0, 3 * step)),
        _ => Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?)),
    }
}

impl From<&str> for Quantity {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextOrNumber;

        impl de::Visitor<'_> for TextOrNumber {
            type Value = Quantity;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a quantity, such as 8Gi")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
                let quantity = Quantity::from(text);
                quantity.units(Rounding::Up).map(|_| quantity).map_err(E::custom)
            }

            fn visit_i64<E: de::Error>(self, number: i64) -> Result<Quantity, E> {
                Ok(Quantity(number.to_string()))
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Quantity, E> {
                Ok(Quantity(number.to_string()))
            }

            fn visit_f64<E: de::Error>(self, number: f64) -> Result<Quantity, E> {
                self.visit_str(&number.to_string())
            }
        }

        deserializer.deserialize_any(TextOrNumber)
    }
}

/// In Berth's own resources, a quantity is always a size in bytes.
impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "maxLength": 32,
            "x-kubernetes-validations": [{
                // The pattern comes first because it bounds the exponent, and with it the server's work.
                "rule": "string(self).matches(r'^[+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$') \
                    && quantity(string(self)).compareTo(quantity('1Mi')) >= 0",
                "message": "must be a size of at least 1Mi, written like 8Gi or 512Mi",
            }],
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_form_is_read_exactly() {
        for (text, up, down) in [
            ("0", 0, 0),
            ("8Gi", 8 << 30, 8 << 30),
            ("1.5Gi", 3 << 29, 3 << 29),
            ("0.1Ki", 103, 102),
            ("2048M", 2_048_000_000, 2_048_000_000),
            ("1k", 1000, 1000),
            ("+1E", 1_000_000_000_000_000_000, 1_000_000_000_000_000_000),
            ("1E3", 1000, 1000),
            ("12e-1", 2, 1),
            (".5", 1, 0),
            ("5.", 5, 5),
            ("1500m", 2, 1),
            ("1n", 1, 0),
            ("-1500m", -1, -2),
            ("9007199254740993", 9_007_199_254_740_993, 9_007_199_254_740_993),
            ("1.0000000000000000000000000000000000000001", 2, 1),
            ("100Ei", i64::MAX, i64::MAX),
            ("1e2000000000", i64::MAX, i64::MAX),
            ("0e2000000000", 0, 0),
        ] {
            let quantity = Quantity::from(text);
            assert_eq!((quantity.units(Rounding::Up), quantity.units(Rounding::Down)), (Ok(up), Ok(down)), "{text}");
        }
        assert_eq!(Quantity::from("0.2").of("cpu", Rounding::Up), Ok(200));
    }

    #[test]
    fn near_misses_are_refused() {
        for text in ["", "Gi", "8GB", "8gi", "8 Gi", "8K", "1.2.3", "1e", "1e1.5", "--1", "1,5", "٣"] {
            assert!(Quantity::from(text).units(Rounding::Up).is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn rounding_differs_by_at_most_one(text in r"[-+]?[0-9.]{0,24}([KMGTPE]i?|[numk]|[eE][-+]?[0-9]{0,11}|\PC)?") {
            let quantity = Quantity(text);
            if let (Ok(up), Ok(down)) = (quantity.millis(Rounding::Up), quantity.millis(Rounding::Down)) {
                prop_assert!((0..=1).contains(&(up - down)));
            }
        }
    }
}
