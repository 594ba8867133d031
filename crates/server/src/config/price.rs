//! The `price` setting: one amount, or a table of rates.

use atmost_core::{
    credit::Amount,
    price::{Price, Quantity, Rate},
};
use rust_decimal::Decimal;
use serde::Deserialize;
use toml::Value;

use super::{
    file::Parsed,
    values::{HeaderName, Pointer, from_value},
};

#[derive(Clone, Deserialize)]
#[serde(try_from = "Value")]
pub struct PriceSetting(pub Price);

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct PriceTable {
    fixed: Option<Exact>,
    hold: Option<Exact>,
    min_hold: Option<Exact>,
    #[serde(default)]
    rates: Vec<RateTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RateTable {
    usage: Option<Parsed<Pointer>>,
    request: Option<Parsed<Pointer>>,
    header: Option<Parsed<HeaderName>>,
    each: Exact,
}

/// A decimal of zero or more. TOML's floats are binary, so a fraction must be written as a string.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub struct Exact(pub Decimal);

impl TryFrom<Value> for Exact {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let number = match value {
            Value::String(text) => Decimal::from_str_exact(&text).ok(),
            Value::Integer(number) => Some(number.into()),
            _ => None,
        };
        number
            .filter(|number| *number >= Decimal::ZERO)
            .map(Self)
            .ok_or("write a number of zero or more in quotes, like \"0.25\"")
    }
}

impl TryFrom<Value> for PriceSetting {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let PriceTable { fixed, hold, min_hold, rates } = match value {
            Value::Table(_) => from_value(value)?,
            amount => PriceTable { fixed: Some(from_value(amount)?), ..PriceTable::default() },
        };
        let amount = |exact: Option<Exact>| {
            exact
                .map(|exact| Amount::rounded_up(exact.0).ok_or(format!("a price may be at most {}", Amount::MAX)))
                .transpose()
        };
        let rates = rates.into_iter().map(rate).collect::<Result<Vec<_>, _>>()?;
        let (has_fixed, hold, min_hold) = (amount(fixed)?.is_some(), amount(hold)?, amount(min_hold)?);
        if rates.is_empty() && !has_fixed {
            return Err("a price needs `rates` or `fixed`; or write just the amount, like price = \"5\"".into());
        }
        if hold.is_none() && rates.iter().any(|rate| !matches!(rate.of, Quantity::Request(_))) {
            return Err("a price that depends on the answer needs a `hold`: the most that a call should cost".into());
        }
        if min_hold > hold {
            return Err("`min_hold` needs a `hold` that is at least as large".into());
        }
        Ok(Self(Price { fixed: fixed.map_or(Decimal::ZERO, |fixed| fixed.0), rates, hold, min_hold }))
    }
}

fn rate(RateTable { usage, request, header, each }: RateTable) -> Result<Rate, &'static str> {
    let of = match (usage, request, header) {
        (Some(pointer), None, None) => Quantity::Usage(pointer.0.0),
        (None, Some(pointer), None) => Quantity::Request(pointer.0.0),
        (None, None, Some(name)) => Quantity::Header(name.0.0),
        _ => return Err("a rate takes exactly one of `usage`, `request` and `header`"),
    };
    Ok(Rate { of, each: each.0 })
}
