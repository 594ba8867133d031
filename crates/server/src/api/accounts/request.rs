//! Reads a `{method, path, body}` as an operation on an account, whether it came alone or in a batch.

use atmost_core::{
    Period, Refusal, Text, Time,
    credit::{AccountId, Amount, LotKind, LotTerms, Operation, RefundKind, Restore, SpendId},
};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::api::extract::{parse_json, parsed};

pub const PREFIX: &str = "/v1/accounts/";

/// A decimal string of up to six places. A JSON number is read as it was written.
#[derive(ToSchema)]
#[schema(as = Amount, value_type = String, pattern = r"^\d{1,12}(\.\d{1,6})?$", example = "12.5")]
pub struct GivenAmount(Amount);

impl<'de> Deserialize<'de> for GivenAmount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = <&RawValue>::deserialize(deserializer)?.get();
        let amount = serde_json::from_str::<Text>(json).map_or_else(|_| Amount::from_number(json), |text| text.parse());
        amount.map(Self).map_err(D::Error::custom)
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewOrder {
    amount: GivenAmount,
    kind: Option<LotKind>,
    /// Lower numbers are burnt first. The default is 0.
    priority: Option<i32>,
    #[serde(default, deserialize_with = "parsed")]
    #[schema(value_type = Option<String>, format = DateTime)]
    expires_at: Option<Time>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRefund {
    amount: GivenAmount,
    kind: Option<RefundKind>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewHold {
    amount: GivenAmount,
    /// Like `"10m"`, or a number of seconds.
    #[serde(default, deserialize_with = "period")]
    #[schema(value_type = Option<String>)]
    expires_in: Option<Period>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Capture {
    /// Without it, all of the hold.
    #[serde(default, deserialize_with = "not_null")]
    #[schema(nullable = false)]
    amount: Option<GivenAmount>,
}

/// JavaScript writes NaN as null, which must not read as "all of it".
fn not_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<GivenAmount>, D::Error> {
    GivenAmount::deserialize(deserializer).map(Some)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct OneAmount {
    amount: GivenAmount,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AccountSettings {
    /// `credit.low` is raised when the total falls below it. Null turns that off.
    #[serde(deserialize_with = "Option::deserialize")]
    #[schema(required)]
    low_balance: Option<GivenAmount>,
}

/// So that a release which names an amount is refused, and not taken for a whole one.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Nothing {}

fn period<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Period>, D::Error> {
    let text = match serde_json::Value::deserialize(deserializer)? {
        serde_json::Value::Null => return Ok(None),
        serde_json::Value::String(text) => text,
        seconds => format!("{seconds}s"),
    };
    text.parse().map(Some).map_err(D::Error::custom)
}

pub fn parse(tenant: &Text, method: &str, path: &str, body: &[u8]) -> Result<(AccountId, Operation), Refusal> {
    let unknown = || Refusal::not_found("credit operation", format_args!("{method} {path}"));
    let steps: Vec<_> =
        path.strip_prefix(PREFIX).filter(|rest| !rest.contains('?')).ok_or_else(unknown)?.split('/').collect();
    let spend = |id: &str| name("a hold's or spend's id", id).map(SpendId::new);
    let (order, refund) = (|id: &str| name("an order's id", id), |id: &str| name("a refund's id", id));
    let empty = |operation| parse_json(body).map(|Nothing {}| operation);
    let operation = match (method, &steps[1..]) {
        ("GET", []) => Operation::Read,
        ("PATCH", []) => Operation::SetLowBalance(parse_json::<AccountSettings>(body)?.low_balance.map(|it| it.0)),
        ("POST", ["close"]) => empty(Operation::SetClosed(true))?,
        ("POST", ["reopen"]) => empty(Operation::SetClosed(false))?,
        ("PUT", ["orders", id]) => {
            let NewOrder { amount, kind, priority, expires_at } = parse_json(body)?;
            let terms = LotTerms { kind: kind.unwrap_or_default(), priority: priority.unwrap_or_default(), expires_at };
            Operation::Order { order: order(id)?, amount: amount.0, terms }
        }
        ("PUT", ["orders", of, "refunds", id]) => {
            let NewRefund { amount, kind } = parse_json(body)?;
            Operation::Refund { order: order(of)?, id: refund(id)?, amount: amount.0, kind: kind.unwrap_or_default() }
        }
        ("POST", ["orders", of, "refunds", id, "reverse"]) => {
            empty(Operation::Reverse { order: order(of)?, id: refund(id)? })?
        }
        ("PUT", ["holds", id]) => {
            let NewHold { amount, expires_in } = parse_json(body)?;
            Operation::Hold { id: spend(id)?, amount: amount.0, expires_in }
        }
        ("POST", ["holds", id, "capture"]) => {
            Operation::Capture { id: spend(id)?, amount: parse_json::<Capture>(body)?.amount.map(|it| it.0) }
        }
        ("POST", ["holds", id, "release"]) => empty(Operation::Release { id: spend(id)? })?,
        ("PUT", ["spends", id]) => Operation::Spend { id: spend(id)?, amount: parse_json::<OneAmount>(body)?.amount.0 },
        ("PUT", ["spends", of, "restores", id]) => {
            let amount = parse_json::<OneAmount>(body)?.amount.0;
            Operation::Restore(Restore { id: name("a restore's id", id)?, spend: spend(of)?, amount })
        }
        _ => return Err(unknown()),
    };
    Ok((AccountId { tenant: tenant.clone(), name: name("an account", steps[0])? }, operation))
}

fn name(what: &str, step: &str) -> Result<Text, Refusal> {
    let text = percent_decode_str(step).decode_utf8();
    atmost_core::name(what, &text.map_err(|_| Refusal::Invalid(format!("{what} must be UTF-8")))?)
}
