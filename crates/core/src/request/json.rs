//! Hashes JSON by meaning, as it streams past: object keys sorted, escapes decoded, number text kept.
//!
//! Each value is written to `canon` as a tag, a length and its content. Content longer than a block is folded into a
//! running SHA-256 instead, so memory depends on the keys of the open objects and not on the size of the body.

use std::{io::BufRead, ops::Range};

use sha2::{Digest as _, Sha256};

use super::{
    Field, Fields, Unreadable,
    fields::{MAX_TEXT_BYTES, push_step},
};
use crate::{Refusal, digest::Digest};

const MAX_DEPTH: usize = 256;
const MAX_NUMBER_BYTES: usize = 10_000;
/// Bounds the memory taken by objects that are still open: room for over half a million keys.
const MAX_OPEN_BYTES: usize = 32 << 20;
/// The longest content that is written as it is. Part of the fingerprint rule.
const BLOCK_BYTES: usize = 256;
const HEADER_BYTES: usize = 3;
const HASHED: [u8; 2] = [0xFF, 0xFF];

pub(super) fn digest(body: impl BufRead, fields: &mut Fields) -> Result<Digest<32>, Unreadable> {
    let (canon, members, pointer) = (Vec::with_capacity(2048), Vec::new(), String::new());
    let mut parser = Parser { body, offset: 0, canon, members, pointer, fields };
    if parser.peek()? == Some(0xEF) {
        parser.expect("\u{feff}")?;
    }
    parser.value(0, true)?;
    match parser.skip_space()? {
        None => Ok(Digest(Sha256::digest(&parser.canon).into())),
        Some(_) => Err(parser.expected("the end of the body")),
    }
}

struct Parser<'a, R> {
    body: R,
    offset: u64,
    canon: Vec<u8>,
    /// The members of the open objects.
    members: Vec<Member>,
    /// Where the parser is, kept up only on the way to a wanted field.
    pointer: String,
    fields: &'a mut Fields,
}

struct Member {
    key: Range<usize>,
    end: usize,
}

/// A value whose content is still being written.
struct Open {
    start: usize,
    folded: Option<Box<Sha256>>,
}

impl Open {
    fn new(canon: &mut Vec<u8>, tag: u8) -> Self {
        canon.extend([tag, 0, 0]);
        Self { start: canon.len(), folded: None }
    }

    fn fold_if_long(&mut self, canon: &mut Vec<u8>) {
        if canon.len() - self.start > BLOCK_BYTES {
            self.folded.get_or_insert_default().update(&canon[self.start..]);
            canon.truncate(self.start);
        }
    }

    fn close(mut self, canon: &mut Vec<u8>) {
        self.fold_if_long(canon);
        let mut length = ((canon.len() - self.start) as u16).to_be_bytes();
        if let Some(hasher) = self.folded {
            let digest = hasher.chain_update(&canon[self.start..]).finalize();
            canon.truncate(self.start);
            canon.extend_from_slice(&digest);
            length = HASHED;
        }
        canon[self.start - length.len()..self.start].copy_from_slice(&length);
    }
}

impl<R: BufRead> Parser<'_, R> {
    /// `tracked` says that `self.pointer` names this value.
    fn value(&mut self, depth: usize, tracked: bool) -> Result<(), Unreadable> {
        if depth > MAX_DEPTH {
            return Err(Unreadable::malformed("JSON", format_args!("it nests deeper than {MAX_DEPTH} levels")));
        }
        let start = self.canon.len();
        match self.skip_space()? {
            Some(b'{') => self.object(depth, tracked)?,
            Some(b'[') => self.array(depth, tracked)?,
            Some(b'"') => self.string()?,
            Some(b't') => self.word("true")?,
            Some(b'f') => self.word("false")?,
            Some(b'n') => self.word("null")?,
            Some(b'-' | b'0'..=b'9') => self.number()?,
            _ => return Err(self.expected("a value")),
        }
        if tracked && self.fields.wants(&self.pointer) {
            let value = &self.canon[start..];
            let field = Field { text: text_of(value).map(Into::into), digest: Digest(Sha256::digest(value).into()) };
            self.fields.record(&self.pointer, field);
        }
        Ok(())
    }

    fn object(&mut self, depth: usize, tracked: bool) -> Result<(), Unreadable> {
        let open = Open::new(&mut self.canon, b'{');
        let (first_member, parent) = (self.members.len(), self.pointer.len());
        let mut wanted_keys = Vec::new();
        self.items(b'}', |parser, _| {
            parser.skip_space()?;
            let start = parser.canon.len();
            parser.string()?;
            let key = start..parser.canon.len();
            let step = tracked.then(|| text_of(&parser.canon[key.clone()])).flatten();
            let tracked = step.is_some_and(|step| {
                push_step(&mut parser.pointer, step);
                parser.fields.wants_within(&parser.pointer)
            });
            if tracked && wanted_keys.contains(&parser.pointer) {
                parser.fields.make_duplicated(&parser.pointer);
            } else if tracked {
                wanted_keys.push(parser.pointer.clone());
            }
            parser.skip_space()?;
            parser.expect(":")?;
            parser.value(depth + 1, tracked)?;
            parser.pointer.truncate(parent);
            parser.members.push(Member { key, end: parser.canon.len() });
            if parser.canon.len() + parser.members.len() * size_of::<Member>() > MAX_OPEN_BYTES {
                return Err(Refusal::TooLarge("a JSON object has too many keys; nothing was sent".into()).into());
            }
            Ok(())
        })?;
        // The sort is stable, so a repeated key keeps its order, and with it its meaning to any parser.
        self.members[first_member..].sort_by_key(|member| &self.canon[member.key.clone()]);
        let unsorted = open.start..self.canon.len();
        for member in self.members.drain(first_member..) {
            self.canon.extend_from_within(member.key.start..member.end);
        }
        self.canon.drain(unsorted);
        open.close(&mut self.canon);
        Ok(())
    }

    fn array(&mut self, depth: usize, tracked: bool) -> Result<(), Unreadable> {
        let mut open = Open::new(&mut self.canon, b'[');
        let parent = self.pointer.len();
        self.items(b']', |parser, index| {
            if tracked {
                push_step(&mut parser.pointer, &index.to_string());
            }
            parser.value(depth + 1, tracked && parser.fields.wants_within(&parser.pointer))?;
            parser.pointer.truncate(parent);
            open.fold_if_long(&mut parser.canon);
            Ok(())
        })?;
        open.close(&mut self.canon);
        Ok(())
    }

    /// Reads an opening bracket, items between commas, and the closing bracket.
    fn items(
        &mut self,
        closing: u8,
        mut item: impl FnMut(&mut Self, usize) -> Result<(), Unreadable>,
    ) -> Result<(), Unreadable> {
        self.advance(1);
        let mut index = 0;
        while self.skip_space()? != Some(closing) {
            if index > 0 {
                self.expect(",")?;
            }
            item(self, index)?;
            index += 1;
        }
        self.advance(1);
        Ok(())
    }

    fn string(&mut self) -> Result<(), Unreadable> {
        self.expect("\"")?;
        let mut open = Open::new(&mut self.canon, b'"');
        // Half of a UTF-16 pair, waiting for the other half.
        let mut high = None;
        let mut split_letter = Vec::new();
        loop {
            let bytes = self.body.fill_buf()?;
            let plain = &bytes[..memchr::memchr2(b'"', b'\\', bytes).unwrap_or(bytes.len())];
            let (taken, stop) = (plain.len(), bytes.get(plain.len()).copied());
            if bytes.is_empty() || plain.iter().copied().min().is_some_and(|least| least < b' ') {
                return Err(self.expected("a string that ends, with its control characters escaped"));
            }
            if taken > 0 || stop == Some(b'"') {
                push_code_point(&mut self.canon, high.take());
            }
            self.canon.extend_from_slice(plain);
            if !is_utf8(&mut split_letter, plain) || (stop.is_some() && !split_letter.is_empty()) {
                return Err(self.expected("text in UTF-8"));
            }
            self.advance(taken + usize::from(stop.is_some()));
            open.fold_if_long(&mut self.canon);
            match stop {
                Some(b'"') => break,
                Some(_) => match (high.take(), self.escape()?) {
                    (Some(high), low @ 0xDC00..=0xDFFF) => {
                        push_code_point(&mut self.canon, Some(0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00)));
                    }
                    (lone, unit) => {
                        push_code_point(&mut self.canon, lone);
                        high = (0xD800..0xDC00).contains(&unit).then_some(unit);
                        push_code_point(&mut self.canon, high.is_none().then_some(unit));
                    }
                },
                None => {}
            }
        }
        open.close(&mut self.canon);
        Ok(())
    }

    /// Reads what follows a backslash, as a UTF-16 code unit.
    fn escape(&mut self) -> Result<u32, Unreadable> {
        Ok(match self.next()? {
            Some(byte @ (b'"' | b'\\' | b'/')) => byte.into(),
            Some(b'b') => 0x08,
            Some(b't') => 0x09,
            Some(b'n') => 0x0A,
            Some(b'f') => 0x0C,
            Some(b'r') => 0x0D,
            Some(b'u') => (0..4).try_fold(0, |unit, _| {
                let digit = self.next()?.and_then(|byte| char::from(byte).to_digit(16));
                digit.map(|digit| unit << 4 | digit).ok_or_else(|| self.expected("four hex digits"))
            })?,
            _ => return Err(self.expected("a known escape")),
        })
    }

    fn number(&mut self) -> Result<(), Unreadable> {
        let open = Open::new(&mut self.canon, b'#');
        while let Some(byte @ (b'-' | b'+' | b'.' | b'e' | b'E' | b'0'..=b'9')) = self.peek()? {
            self.canon.push(byte);
            self.advance(1);
            if self.canon.len() - open.start > MAX_NUMBER_BYTES {
                return Err(self.expected("a shorter number"));
            }
        }
        if serde_json::from_slice::<serde::de::IgnoredAny>(&self.canon[open.start..]).is_err() {
            return Err(self.expected("a number"));
        }
        open.close(&mut self.canon);
        Ok(())
    }

    fn word(&mut self, word: &str) -> Result<(), Unreadable> {
        self.expect(word)?;
        let open = Open::new(&mut self.canon, b'!');
        self.canon.extend_from_slice(word.as_bytes());
        open.close(&mut self.canon);
        Ok(())
    }

    fn expect(&mut self, text: &str) -> Result<(), Unreadable> {
        for byte in text.bytes() {
            if self.peek()? != Some(byte) {
                return Err(self.expected(&format!("`{text}`")));
            }
            self.advance(1);
        }
        Ok(())
    }

    fn skip_space(&mut self) -> Result<Option<u8>, Unreadable> {
        loop {
            match self.peek()? {
                Some(b' ' | b'\t' | b'\n' | b'\r') => self.advance(1),
                other => return Ok(other),
            }
        }
    }

    fn next(&mut self) -> Result<Option<u8>, Unreadable> {
        Ok(self.peek()?.inspect(|_| self.advance(1)))
    }

    fn peek(&mut self) -> Result<Option<u8>, Unreadable> {
        Ok(self.body.fill_buf()?.first().copied())
    }

    fn advance(&mut self, bytes: usize) {
        self.body.consume(bytes);
        self.offset += bytes as u64;
    }

    fn expected(&self, what: &str) -> Unreadable {
        Unreadable::malformed("JSON", format_args!("expected {what} near byte {}", self.offset))
    }
}

/// Checks the next piece of a text. `split_letter` carries the start of a letter that ends in the piece after.
fn is_utf8(split_letter: &mut Vec<u8>, piece: &[u8]) -> bool {
    let joined = (!split_letter.is_empty()).then(|| [&std::mem::take(split_letter), piece].concat());
    let text = joined.as_deref().unwrap_or(piece);
    let Err(error) = str::from_utf8(text) else { return true };
    split_letter.extend(&text[error.valid_up_to()..]);
    error.error_len().is_none()
}

/// Writes UTF-8. A lone surrogate, which JavaScript makes when it cuts an emoji, gets the three bytes it would have.
fn push_code_point(canon: &mut Vec<u8>, code: Option<u32>) {
    let Some(code) = code else { return };
    match char::from_u32(code) {
        Some(letter) => canon.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes()),
        None => canon.extend([0xED, 0x80 | (code >> 6 & 0x3F) as u8, 0x80 | (code & 0x3F) as u8]),
    }
}

/// The text of a canonical value, if it is a scalar that was short enough to be written as it is.
fn text_of(value: &[u8]) -> Option<&str> {
    const { assert!(MAX_TEXT_BYTES == BLOCK_BYTES) };
    let (header, content) = value.split_at(HEADER_BYTES);
    let is_short_scalar = !matches!(header[0], b'{' | b'[') && header[1..] != HASHED;
    is_short_scalar.then(|| str::from_utf8(content).ok()).flatten()
}
