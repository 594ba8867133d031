//! How each kind of row is laid out, in either database.

use std::{borrow::Cow, sync::Arc};

use atmost_core::{
    Text,
    body::Chunk,
    row::{Kind, Name, Row},
};
use atmost_engine::store::StoreError;
use bytes::Bytes;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value<'a> {
    Null,
    Int(i64),
    Text(Cow<'a, str>),
    Blob(Cow<'a, [u8]>),
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}

impl<'a> From<&'a Option<Text>> for Value<'a> {
    fn from(text: &'a Option<Text>) -> Self {
        text.as_deref().map_or(Self::Null, Self::from)
    }
}

impl Value<'_> {
    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Int(int) => Value::Int(int),
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Blob(bytes) => Value::Blob(bytes.into_owned().into()),
        }
    }
}

pub(crate) struct Table {
    pub name: &'static str,
    /// Those between `id` and `doc`, as [`values`] fills them.
    pub columns: &'static [&'static str],
}

impl Table {
    pub fn of(kind: Kind) -> Self {
        let (name, columns): (_, &[_]) = match kind {
            Kind::Key => ("keys", &[]),
            Kind::KnownUpstream => ("known_upstreams", &[]),
            Kind::Doubt => ("doubts", &[]),
            Kind::Identity => ("identities", &[]),
            Kind::Call => ("calls", &["state", "tenant", "upstream", "account", "subject", "key"]),
            Kind::Chunk => ("chunks", &[]),
            Kind::Due => ("due", &["at"]),
        };
        Self { name, columns }
    }
}

/// A row's `id`. Ids sort as their names do, wherever a list depends on it.
pub(crate) fn id(name: &Name) -> Value<'_> {
    match name {
        Name::Key(id) => Value::Int(id.0),
        Name::Call(id) => Value::Int(id.0),
        Name::KnownUpstream(name) => Value::Blob(name.as_bytes().into()),
        Name::Doubt(digest) | Name::Identity(digest) => Value::Blob(digest.as_ref().into()),
        Name::Chunk((body, number)) => Value::Blob([&body.0.to_be_bytes()[..], &number.to_be_bytes()].concat().into()),
        Name::Due(task) => Value::Blob(serde_json::to_vec(task).expect("a task is plain data").into()),
    }
}

/// The id, the table's own columns, and the document.
pub(crate) fn values<'a>(name: &'a Name, row: &'a Row) -> Vec<Value<'a>> {
    let mut values = Vec::with_capacity(8);
    values.push(id(name));
    match row {
        Row::Call(call) => values.extend([
            call.state.name().into(),
            call.scope.tenant.as_str().into(),
            call.scope.upstream.as_str().into(),
            (&call.scope.account).into(),
            (&call.subject).into(),
            (&call.key).into(),
        ]),
        Row::Due(due) => values.push(Value::Int(due.at.0)),
        _ => {}
    }
    values.push(match row {
        Row::Chunk(chunk) => Value::Blob(chunk.0.as_ref().into()),
        _ => Value::Text(serde_json::to_string(row).expect("a row is plain data").into()),
    });
    values
}

pub(crate) fn decode(kind: Kind, doc: &[u8]) -> Result<Row, StoreError> {
    if kind == Kind::Chunk {
        return Ok(Row::Chunk(Arc::new(Chunk(Bytes::copy_from_slice(doc)))));
    }
    let row = str::from_utf8(doc).map_err(|error| error.to_string());
    row.and_then(|json| Row::from_json(kind, json).map_err(|error| error.to_string()))
        .map_err(|error| StoreError(format!("a row of {} is damaged: {error}", Table::of(kind).name)))
}
