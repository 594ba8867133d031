//! Sends one attempt, takes in the response, and records what it proves.

use std::{sync::Arc, time::Duration};

use atmost_core::{
    Refusal, Text,
    call::{self, Arrival, Call, Outcome, Received, Report, Settle},
    id::CallId,
    request,
    route::Policy,
    stream::EventScanner,
};
use atmost_engine::{Error, SendPermit};
use axum::body::Body;
use http::{HeaderMap, StatusCode, header};
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use super::{
    evidence,
    flight::{Flight, LiveHead},
    headers,
    incoming::Guarded,
};
use crate::{
    app::App,
    upstream::{self, Lane, SendError},
};

/// What the sender saw. A response's body is in the flight.
enum Seen {
    Nothing(Report),
    Response { outcome: Outcome, detail: Text, status: StatusCode, headers: HeaderMap },
}

pub async fn run(app: &App, guarded: &Guarded, lane: Lane, permit: SendPermit, flight: &Flight) {
    let call = permit.call().id;
    let seen = exchange(app, guarded, lane, permit, flight).await;
    let mut pause = Duration::from_millis(50);
    // The answer may be paid for, so it is held until the store takes it. Callers are not kept waiting for that.
    let end = loop {
        match record(app, &guarded.request.policy, call, flight, &seen).await {
            Ok(call) => break Ok(call),
            Err(Error::Refused(refusal)) => break Err(refusal),
            Err(error) => flight.progress.send_modify(|progress| progress.end = Some(Err(Refusal::from(error)))),
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_secs(1));
    };
    if let Ok(Err(refusal @ Refusal::Ambiguous { .. })) = end.as_ref().map(|call| call.result()) {
        tracing::warn!(%call, code = refusal.code().1, "a call needs an operator");
    }
    flight.progress.send_modify(|progress| progress.end = Some(end));
}

async fn exchange(app: &App, guarded: &Guarded, mut lane: Lane, permit: SendPermit, flight: &Flight) -> Seen {
    let policy = &*guarded.request.policy;
    let deadline = Instant::now() + policy.timeout.duration();
    let sending = lane.send(permit, &guarded.outgoing, policy.reference_header.as_deref());
    let (head, body) = match timeout_at(deadline, sending).await {
        Ok(Ok(response)) => response.into_parts(),
        Ok(Err(SendError::Unsent(why))) => return Seen::Nothing(Report::Unsent(why.into())),
        Ok(Err(SendError::Unanswered(why))) => return Seen::Nothing(Report::Silence(why.into())),
        Err(_) => return Seen::Nothing(Report::Silence(format!("no reply came within {}", policy.timeout).into())),
    };
    let (status, mut headers) = (head.status, head.headers);
    let body = upstream::decode(&mut headers, body);
    headers::for_caller(&mut headers);
    headers.remove(header::CONTENT_LENGTH);

    let content_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let is_event_stream = status.is_success() && request::media_type(content_type) == "text/event-stream";
    let is_live = is_event_stream || (status.is_success() && policy.live);
    if is_live {
        let head = LiveHead { status, headers: headers.clone(), is_event_stream };
        flight.progress.send_modify(|progress| progress.live = Some(Arc::new(head)));
    }
    let mut events = is_event_stream.then(|| EventScanner::new(&policy.stream_end));
    let read = timeout_at(deadline, read_body(app, body, flight, is_live, events.as_mut())).await;
    let read = read.unwrap_or_else(|_| Err(format!("it did not end within {}", policy.timeout)));
    if read.is_ok() {
        lane.reuse();
    }

    let arrival = Arrival::of(read.is_ok(), events);
    let outcome = call::classify(policy, status.as_u16(), arrival);
    let mut detail = Text::default();
    if outcome != Outcome::Answered {
        if outcome == Outcome::NotRun {
            // An SDK would follow it straight past the ledger.
            headers.remove(header::LOCATION);
        }
        if !is_live {
            evidence::redact(&flight.body, &mut headers, &guarded.upstream.config.secrets);
        }
        detail = evidence::describe(status, arrival, read.err(), &flight.body);
    }
    Seen::Response { outcome, detail, status, headers }
}

async fn read_body(
    app: &App,
    mut body: Body,
    flight: &Flight,
    is_live: bool,
    mut events: Option<&mut EventScanner<'_>>,
) -> Result<(), String> {
    while let Some(frame) = body.frame().await {
        let bytes = frame.map_err(|error| upstream::describe(&error))?.into_data().unwrap_or_default();
        if flight.body.len() + bytes.len() as u64 > app.limits.max_body {
            return Err("it is over max_body".into());
        }
        flight.body.append(&bytes).await.map_err(|error| format!("the data folder cannot hold it: {error}"))?;
        events.iter_mut().for_each(|events| events.feed(&bytes));
        if is_live {
            let released = events.as_ref().map_or(flight.body.len(), |events| events.safe_bytes());
            flight.progress.send_if_modified(|progress| std::mem::replace(&mut progress.released, released) < released);
        }
    }
    Ok(())
}

async fn record(app: &App, policy: &Policy, call: CallId, flight: &Flight, seen: &Seen) -> Result<Arc<Call>, Error> {
    let report = match seen {
        Seen::Nothing(report) => report.clone(),
        Seen::Response { outcome, detail, status, headers } => {
            let request_id = policy.request_id_headers.iter().find_map(|name| headers.get(name.as_str()));
            let received = Received {
                status: status.as_u16(),
                headers: headers::to_stored(headers),
                body: app.bodies.stage(flight.attempt.into(), &flight.body).await?,
                provider_request_id: request_id.map(headers::to_text),
            };
            Report::Response { outcome: *outcome, detail: detail.clone(), received }
        }
    };
    app.engine.run(Settle { call, attempt: flight.attempt, report }).await
}
