//! URL-encoded forms and queries: pairs whose order matters only among those of one name.

use std::io::{BufRead, Read};

use sha2::{Digest as _, Sha256};

use super::{
    Field, Fields, Unreadable, digest_bytes,
    fields::{MAX_TEXT_BYTES, push_step},
};
use crate::digest::{Digest, Hasher};

/// A larger form is no form that a person meant, and is taken as plain bytes.
const MAX_FORM_BYTES: u64 = 16 << 20;
const MAX_PAIRS: usize = 100_000;

type Pair = (Vec<u8>, Vec<u8>);

pub(super) fn digest(mut body: impl BufRead, fields: &mut Fields) -> Result<Digest<32>, Unreadable> {
    let mut form = Vec::new();
    body.by_ref().take(MAX_FORM_BYTES).read_to_end(&mut form)?;
    if !body.fill_buf()?.is_empty() || memchr::memchr_iter(b'&', &form).count() >= MAX_PAIRS {
        fields.make_unreadable();
        return Ok(digest_bytes(body, Sha256::new_with_prefix(form))?);
    }
    let pairs = pairs(&form);
    for (name, value) in &pairs {
        fields.record_flat(&pointer(name), field(value, Digest(Sha256::digest(value).into())));
    }
    Ok(hash_pairs(Hasher::new("form"), pairs).finish())
}

/// Decodes to bytes: lossy text would give different values one fingerprint.
pub(super) fn pairs(form: &[u8]) -> Vec<Pair> {
    let decode = |text: &[u8]| {
        let spaced: Vec<u8> = text.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
        percent_encoding::percent_decode(&spaced).collect()
    };
    let split = |pair: &[u8]| match memchr::memchr(b'=', pair) {
        Some(at) => (decode(&pair[..at]), decode(&pair[at + 1..])),
        None => (decode(pair), Vec::new()),
    };
    form.split(|&byte| byte == b'&').filter(|pair| !pair.is_empty()).map(split).collect()
}

pub(super) fn hash_pairs(hasher: Hasher, mut pairs: Vec<Pair>) -> Hasher {
    pairs.sort_by(|(a, _), (b, _)| sort_name(a).cmp(sort_name(b)));
    let hasher = hasher.number(pairs.len() as i64);
    pairs.iter().fold(hasher, |hasher, (name, value)| hasher.field(name).field(value))
}

/// In `items[][a]=1&items[][b]=2` the order decides which item gets what, so all of `items[]` sorts as one name.
pub(super) fn sort_name(name: &[u8]) -> &[u8] {
    &name[..memchr::memmem::find(name, b"[]").unwrap_or(name.len())]
}

/// The JSON pointer of a form's field: `metadata[order]` is `/metadata/order`.
pub(super) fn pointer(name: &[u8]) -> String {
    let mut pointer = String::new();
    String::from_utf8_lossy(name).split('[').for_each(|step| push_step(&mut pointer, step.trim_end_matches(']')));
    pointer
}

pub(super) fn field(value: &[u8], digest: Digest<32>) -> Field {
    Field { text: str::from_utf8(value).ok().filter(|text| text.len() <= MAX_TEXT_BYTES).map(Into::into), digest }
}
