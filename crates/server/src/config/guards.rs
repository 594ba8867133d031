//! The `approval` and `recovery` settings.

use atmost_core::route::{ApprovalRule, RecoveryRule};
use serde::Deserialize;
use toml::Value;

use super::{
    file::Parsed,
    price::Exact,
    values::{Pointer, Wait, from_value},
};

/// `None` turns off an inherited one.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Value")]
pub struct ApprovalSetting(pub Option<ApprovalRule>);

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct ApprovalTable {
    expires: Option<Parsed<Wait>>,
    above: Option<Threshold>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Threshold {
    field: Parsed<Pointer>,
    value: Exact,
}

impl TryFrom<Value> for ApprovalSetting {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let ApprovalTable { expires, above } = match value {
            Value::Boolean(false) => return Ok(Self(None)),
            Value::Boolean(true) => ApprovalTable::default(),
            Value::Table(_) => from_value(value)?,
            _ => return Err(r#"approval is true, or like { above = { field = "/amount", value = "100" } }"#.into()),
        };
        Ok(Self(Some(ApprovalRule {
            expires: expires.map_or(ApprovalRule::DEFAULT_EXPIRY, |expires| expires.0.0),
            above: above.map(|above| (above.field.0.0, above.value.0)),
        })))
    }
}

/// `None` turns off an inherited one.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Value")]
pub struct RecoverySetting(pub Option<RecoveryRule>);

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
enum RecoveryTable {
    None {},
    Idempotent { window: Parsed<Wait> },
    Lookup { url: String, result: String, absent_after: Option<Parsed<Wait>> },
}

impl TryFrom<Value> for RecoverySetting {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        Ok(Self(match from_value(value)? {
            RecoveryTable::None {} => None,
            RecoveryTable::Idempotent { window } => Some(RecoveryRule::Idempotent { window: window.0.0 }),
            RecoveryTable::Lookup { url, result, absent_after } => {
                let is_path = url.starts_with('/') && url.replace("{reference}", "x").parse::<http::Uri>().is_ok();
                if !is_path || !url.contains("{reference}") {
                    return Err(
                        r#"a lookup's url is a path that names the call, like "/v1/payouts?ref={reference}""#.into()
                    );
                }
                let result = if result.is_empty() { result.into() } else { result.parse::<Pointer>()?.0 };
                Some(RecoveryRule::Lookup { path: url.into(), result, absent_after: absent_after.map(|wait| wait.0.0) })
            }
        }))
    }
}
