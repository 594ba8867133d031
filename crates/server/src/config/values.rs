//! The kinds of value that settings take. Each refuses what it cannot use, and says what it wants.

use std::str::FromStr;

use atmost_core::{Period, Text, route::IdentityBy};
use serde::{Deserialize, de::DeserializeOwned};
use toml::Value;

/// A length of time above zero.
#[derive(Clone, Copy)]
pub struct Wait(pub Period);

impl FromStr for Wait {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let period: Period = text.parse()?;
        if period.0 > 0 { Ok(Self(period)) } else { Err("this time must be above zero, like \"15s\"".into()) }
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub struct Size(pub u64);

impl TryFrom<Value> for Size {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let bytes = match value {
            Value::Integer(bytes) => bytes.try_into().ok(),
            Value::String(text) => text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64()),
            _ => None,
        };
        bytes.filter(|bytes| *bytes > 0).map(Self).ok_or("write a size like \"100MB\" or \"5GiB\"")
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "u16")]
pub struct Status(pub u16);

impl TryFrom<u16> for Status {
    type Error = &'static str;

    fn try_from(status: u16) -> Result<Self, Self::Error> {
        let is_error = (300..600).contains(&status) && status != 303;
        is_error.then_some(Self(status)).ok_or("not_run takes error statuses, such as 429: a success has run")
    }
}

/// In lower case. Empty where a setting allows none.
#[derive(Clone)]
pub struct HeaderName(pub Text);

impl FromStr for HeaderName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.is_empty() || http::HeaderName::from_str(text).is_ok() {
            return Ok(Self(Text::from(text).to_ascii_lowercase()));
        }
        Err(format!("{text:?} is not a header name; use letters, digits and hyphens"))
    }
}

#[derive(Clone)]
pub struct Method(pub Text);

impl FromStr for Method {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const METHODS: [&str; 7] = ["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"];
        let method = METHODS.into_iter().find(|method| method.eq_ignore_ascii_case(text));
        method.map(|method| Self(method.into())).ok_or_else(|| format!("a method is one of {}", METHODS.join(", ")))
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pointer(pub Text);

impl FromStr for Pointer {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.starts_with('/') {
            return Ok(Self(text.into()));
        }
        Err(format!("a field is named by a JSON pointer; write \"/{text}\""))
    }
}

/// What a `when` compares a field with.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub struct Scalar(pub Text);

impl TryFrom<Value> for Scalar {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(text) => Ok(Self(text.into())),
            Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => Ok(Self(value.to_string().into())),
            _ => Err("`when` compares a field with one string, number or boolean; write a route for each value"),
        }
    }
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "Value")]
pub struct Identity(pub IdentityBy);

impl TryFrom<Value> for Identity {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let by = IdentityBy::deserialize(value).ok().and_then(|by| match by {
            IdentityBy::Fields(mut fields) => {
                fields.sort();
                let are_pointers = fields.iter().all(|field| field.parse::<Pointer>().is_ok());
                (are_pointers && !fields.is_empty()).then_some(IdentityBy::Fields(fields))
            }
            other => Some(other),
        });
        by.map(Self).ok_or(r#"identity is "key", "content", "inferred" or { fields = ["/invoice"] }"#)
    }
}

/// Reads part of a setting that has several forms. The error is reported at the setting's line.
pub fn from_value<T: DeserializeOwned>(value: Value) -> Result<T, String> {
    T::deserialize(value).map_err(|error| error.message().to_owned())
}
