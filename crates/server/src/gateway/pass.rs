//! Passes on what costs nothing, unrecorded.

use std::task::Poll;

use atmost_core::{Refusal, request};
use axum::{body::Body, response::Response};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderValue, StatusCode, header, response::Parts};

use super::{evidence, headers, incoming::Free};
use crate::upstream;

const MAX_EDITED_BYTES: usize = 16 << 20;

pub async fn respond(Free { upstream, policy, outgoing, public_url }: Free) -> Result<Response, Refusal> {
    let (response, connection) = upstream.pass(&outgoing, policy.timeout).await?;
    let (mut head, body) = response.into_parts();
    headers::for_caller(&mut head.headers);
    if !outgoing.method.is_safe()
        && matches!(head.status, StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT)
    {
        head.headers.remove(header::LOCATION);
    }
    let mut body = upstream::decode(&mut head.headers, body);
    if head.status.is_client_error() || head.status.is_server_error() {
        let mut error = read_whole(body).await?.to_vec();
        evidence::redact(&mut error, &mut head.headers, &upstream.config.secrets);
        body = error.into();
    } else if policy.rewrite_urls {
        body = rewrite_urls(&mut head, body, &upstream.config.url.text, &public_url).await?;
    }
    let mut connection = Some(connection);
    let at_end = stream::poll_fn(move |_| {
        connection.take().into_iter().for_each(|connection| upstream.keep(connection));
        Poll::Ready(None)
    });
    let mut response = Response::new(Body::from_stream(body.into_data_stream().chain(at_end)));
    (*response.status_mut(), *response.headers_mut()) = (head.status, head.headers);
    Ok(response)
}

/// An SDK follows the URLs in a reply as they are, which would take it, and its atmost key, past the gateway.
async fn rewrite_urls(head: &mut Parts, body: Body, provider: &str, gateway: &str) -> Result<Body, Refusal> {
    let (provider, gateway) = (format!("{provider}/"), format!("{gateway}/"));
    for value in head.headers.values_mut() {
        let rest = value.to_str().ok().and_then(|text| text.strip_prefix(&provider));
        if let Some(rewritten) = rest.and_then(|rest| HeaderValue::try_from(format!("{gateway}{rest}")).ok()) {
            *value = rewritten;
        }
    }
    let content_type = head.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    // A download is the user's own file, and must arrive as it is.
    let is_download = head.headers.contains_key(header::CONTENT_DISPOSITION);
    if is_download || !request::is_json(&request::media_type(content_type.unwrap_or_default())) {
        return Ok(body);
    }
    let json = read_whole(body).await?;
    let Ok(text) = str::from_utf8(&json) else { return Ok(json.into()) };
    let quoted = |url: &str| serde_json::Value::from(url).to_string().trim_end_matches('"').to_owned();
    head.headers.remove(header::CONTENT_LENGTH);
    Ok(text.replace(&quoted(&provider), &quoted(&gateway)).into())
}

pub async fn read_whole(body: Body) -> Result<Bytes, Refusal> {
    let bytes = axum::body::to_bytes(body, MAX_EDITED_BYTES).await;
    bytes.map_err(|error| Refusal::Unanswered(format!("the reply could not be read ({error})")))
}
