//! The fields of a body that policy reads. Policy fails closed: a field that is in any doubt refuses the request.

use rust_decimal::Decimal;

use super::form;
use crate::{Refusal, Text, digest::Digest, route::number};

/// A longer value has a digest but no text.
pub(super) const MAX_TEXT_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    /// A string, number or boolean as it was written.
    pub text: Option<Text>,
    /// Equal for equal values, of any size.
    pub digest: Digest<32>,
}

#[derive(Clone, Debug)]
enum Found {
    Absent,
    Once(Field),
    Unclear(&'static str),
}

#[derive(Clone, Debug, Default)]
pub struct Fields(Vec<(Text, Found)>);

impl Fields {
    pub(super) fn new(mut pointers: Vec<Text>) -> Self {
        pointers.sort();
        pointers.dedup();
        Self(pointers.into_iter().map(|pointer| (pointer, Found::Absent)).collect())
    }

    /// The field at a pointer that was asked for when the body was read.
    pub fn get(&self, pointer: &str) -> Result<Option<&Field>, Refusal> {
        match self.0.iter().find(|(wanted, _)| wanted == pointer).map(|(_, found)| found) {
            Some(Found::Absent) => Ok(None),
            Some(Found::Once(field)) => Ok(Some(field)),
            Some(Found::Unclear(why)) => Err(unusable(pointer, why)),
            None => Err(unusable(pointer, "was not read")),
        }
    }

    /// A field that must be a number of zero or more, if it is there at all. It may be written as a string.
    pub fn quantity(&self, pointer: &str) -> Result<Option<Decimal>, Refusal> {
        let read = |field: &Field| {
            let quantity = field.text.as_deref().and_then(number).filter(|quantity| *quantity >= Decimal::ZERO);
            quantity.ok_or_else(|| unusable(pointer, "is not a number of zero or more"))
        };
        self.get(pointer)?.map(read).transpose()
    }

    /// Some providers merge the query into the body, so a field named there has no single value.
    pub fn note_query(&mut self, query: &str) {
        for (name, _) in form::pairs(query.as_bytes()) {
            self.make_unclear(&form::pointer(&name), "is given in the query; give it in the body alone");
        }
    }

    pub(super) fn wants(&self, pointer: &str) -> bool {
        self.0.iter().any(|(wanted, _)| wanted == pointer)
    }

    pub(super) fn wants_within(&self, pointer: &str) -> bool {
        self.0.iter().any(|(wanted, _)| is_within(wanted, pointer))
    }

    pub(super) fn record(&mut self, pointer: &str, field: Field) {
        match self.0.iter_mut().find(|(wanted, _)| wanted == pointer) {
            Some((_, found @ Found::Absent)) => *found = Found::Once(field),
            Some(_) => self.make_duplicated(pointer),
            None => {}
        }
    }

    /// Records a form's field. One with brackets, such as `amount[x]`, leaves `amount` itself without a clear value.
    pub(super) fn record_flat(&mut self, pointer: &str, field: Field) {
        self.record(pointer, field);
        for (wanted, found) in &mut self.0 {
            if wanted != pointer && is_within(pointer, wanted) {
                *found = Found::Unclear("has parts; name one of them instead");
            }
        }
    }

    pub(super) fn make_duplicated(&mut self, pointer: &str) {
        self.make_unclear(pointer, "is given twice; give it once");
    }

    pub(super) fn make_unreadable(&mut self) {
        self.make_unclear("", "cannot be read; send uncompressed JSON, a form or multipart, with its Content-Type");
    }

    fn make_unclear(&mut self, pointer: &str, why: &'static str) {
        for (_, found) in self.0.iter_mut().filter(|(wanted, _)| is_within(wanted, pointer)) {
            *found = Found::Unclear(why);
        }
    }
}

pub(crate) fn unusable(pointer: &str, why: &str) -> Refusal {
    Refusal::Invalid(format!("this route depends on the field {pointer}, which {why}; nothing was sent"))
}

fn is_within(pointer: &str, parent: &str) -> bool {
    pointer.strip_prefix(parent).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Adds one step to a JSON pointer.
pub(super) fn push_step(pointer: &mut String, step: &str) {
    pointer.push('/');
    for letter in step.chars() {
        match letter {
            '~' => pointer.push_str("~0"),
            '/' => pointer.push_str("~1"),
            other => pointer.push(other),
        }
    }
}
