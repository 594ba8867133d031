//! What a JSON text means, by way of another parser than the one under test.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

#[derive(Debug)]
#[expect(dead_code, reason = "meanings are compared by their debug text")]
pub enum Meaning {
    /// A number, true, false or null, as it was written.
    Word(String),
    Text(Vec<u8>),
    List(Vec<Meaning>),
    /// Sorted by key. A repeated key keeps its order.
    Object(Vec<(Vec<u8>, Meaning)>),
}

pub fn meaning(body: &[u8]) -> Option<Meaning> {
    let text = str::from_utf8(body).ok()?;
    of(serde_json::from_str(text.strip_prefix('\u{feff}').unwrap_or(text)).ok()?)
}

fn of(value: &RawValue) -> Option<Meaning> {
    let mut parser = serde_json::Deserializer::from_str(value.get());
    match value.get().as_bytes()[0] {
        b'"' => Some(Meaning::Text(Bytes::deserialize(&mut parser).ok()?.0)),
        b'[' => Vec::deserialize(&mut parser).ok()?.into_iter().map(of).collect::<Option<_>>().map(Meaning::List),
        b'{' => parser.deserialize_map(Members).ok()?,
        _ => Some(Meaning::Word(value.get().into())),
    }
}

/// A string read as bytes, which is how serde_json lets a lone surrogate through.
struct Bytes(Vec<u8>);

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(Self(Vec::new()))
    }
}

impl Visitor<'_> for Bytes {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self, E> {
        Ok(Self(bytes.into()))
    }
}

struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Option<Meaning>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut members = Vec::new();
        while let Some((Bytes(key), value)) = map.next_entry()? {
            members.push(of(value).map(|value| (key, value)));
        }
        members.sort_by_key(|member| member.as_ref().map(|(key, _)| key.clone()));
        Ok(members.into_iter().collect::<Option<_>>().map(Meaning::Object))
    }
}
