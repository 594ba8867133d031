//! Hashes a multipart form by its parts, since SDKs pick a new boundary for every attempt.

use std::{
    io::{self, BufRead},
    pin::pin,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use multer::Multipart;
use sha2::{Digest as _, Sha256};

use super::{Fields, Unreadable, fields::MAX_TEXT_BYTES, form};
use crate::{
    Refusal, Text,
    digest::{Digest, Hasher},
};

const MAX_PARTS: usize = 10_000;
const MAX_FILES_NAMED: usize = 10;
const FEED_BYTES: usize = 64 * 1024;
/// The parser buffers until it has something to show, so this bounds a preamble or a part's headers.
const MAX_UNPARSED_BYTES: usize = 4 * FEED_BYTES;

pub(super) fn digest(
    content_type: &str,
    mut body: impl BufRead + Send,
    fields: &mut Fields,
    files: &mut Vec<(Text, u64)>,
) -> Result<Digest<32>, Unreadable> {
    let boundary = multer::parse_boundary(content_type).map_err(malformed)?;
    let unparsed = AtomicUsize::new(0);
    let mut fed = false;
    let feed = futures_util::stream::poll_fn(|_| {
        // The parser takes all that is ready, which would be the whole body. Pausing makes it parse as it goes.
        fed = !fed;
        if !fed {
            return Poll::Pending;
        }
        let piece = body.fill_buf().map(|bytes| Bytes::copy_from_slice(&bytes[..bytes.len().min(FEED_BYTES)]));
        let length = piece.as_ref().map_or(0, Bytes::len);
        body.consume(length);
        if unparsed.fetch_add(length, Relaxed) > MAX_UNPARSED_BYTES {
            return Poll::Ready(Some(Err(io::Error::other("no part begins where one should"))));
        }
        Poll::Ready((length > 0 || piece.is_err()).then_some(piece))
    });
    let mut parts = pin!(digest_parts(Multipart::new(feed, boundary), &unparsed, fields, files));
    loop {
        if let Poll::Ready(digest) = parts.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return digest;
        }
    }
}

async fn digest_parts(
    mut multipart: Multipart<'_>,
    unparsed: &AtomicUsize,
    fields: &mut Fields,
    files: &mut Vec<(Text, u64)>,
) -> Result<Digest<32>, Unreadable> {
    let mut parts = Vec::new();
    while let Some(mut part) = multipart.next_field().await.map_err(malformed)? {
        unparsed.store(0, Relaxed);
        let (mut content, mut start, mut size) = (Sha256::new(), Vec::new(), 0);
        while let Some(chunk) = part.chunk().await.map_err(malformed)? {
            unparsed.store(0, Relaxed);
            content.update(&chunk);
            start.extend(chunk.iter().take(MAX_TEXT_BYTES + 1 - start.len()));
            size += chunk.len() as u64;
        }
        let content = Digest(content.finalize().into());
        let name = part.name().unwrap_or_default().as_bytes();
        if name.len() > MAX_TEXT_BYTES || parts.len() == MAX_PARTS {
            let limits = format!("a multipart body may have {MAX_PARTS} parts, named in {MAX_TEXT_BYTES} bytes");
            return Err(Refusal::TooLarge(format!("{limits}; nothing was sent")).into());
        }
        fields.record_flat(&form::pointer(name), form::field(&start, content));
        if let Some(file) = part.file_name().filter(|_| files.len() < MAX_FILES_NAMED) {
            files.push((file.chars().take(MAX_TEXT_BYTES).collect(), size));
        }
        let mut headers: Vec<_> = part.headers().iter().filter(|(name, _)| *name != "content-length").collect();
        headers.sort_by_key(|(name, _)| name.as_str());
        let hasher = Hasher::new("part").field(content);
        let hasher = headers.iter().fold(hasher, |hasher, (name, value)| hasher.field(name).field(value));
        parts.push((name.to_vec(), hasher.finish::<32>().0.to_vec()));
    }
    Ok(form::hash_pairs(Hasher::new("parts"), parts).finish())
}

fn malformed(error: multer::Error) -> Unreadable {
    Unreadable::malformed("multipart", error)
}
