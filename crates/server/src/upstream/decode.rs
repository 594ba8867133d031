//! Undoes a provider's compression, so that a stream can be followed and any later caller can read the replay.

use std::{io, pin::Pin};

use async_compression::tokio::bufread::{BrotliDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder};
use axum::body::Body;
use futures_util::{StreamExt, TryStreamExt};
use http::{
    HeaderMap,
    header::{CONTENT_ENCODING, CONTENT_LENGTH},
};
use hyper::body::{Body as _, Incoming};
use tokio::io::AsyncRead;
use tokio_util::io::{ReaderStream, StreamReader};

/// An encoding that is not known here is left as it is, with its header.
pub fn decode(headers: &mut HeaderMap, body: Incoming) -> Body {
    let encoding = headers.get(CONTENT_ENCODING).map(|value| value.as_bytes().to_ascii_lowercase());
    let Some(encoding) = encoding.filter(|_| !body.is_end_stream()) else { return Body::new(body) };
    let reader = |body| StreamReader::new(Body::new(body).into_data_stream().map_err(io::Error::other).fuse());
    // Each decoder reads on to the end of the response, so that a cut after one member is still seen as a cut.
    macro_rules! to_the_end {
        ($decoder:ident) => {{
            let mut decoder = $decoder::new(reader(body));
            decoder.multiple_members(true);
            Box::pin(decoder)
        }};
    }
    let decoded: Pin<Box<dyn AsyncRead + Send>> = match encoding.as_slice() {
        b"gzip" | b"x-gzip" => to_the_end!(GzipDecoder),
        b"deflate" => to_the_end!(ZlibDecoder),
        b"br" => to_the_end!(BrotliDecoder),
        b"zstd" => to_the_end!(ZstdDecoder),
        _ => return Body::new(body),
    };
    headers.remove(CONTENT_ENCODING);
    headers.remove(CONTENT_LENGTH);
    Body::from_stream(ReaderStream::with_capacity(decoded, 64 * 1024))
}
