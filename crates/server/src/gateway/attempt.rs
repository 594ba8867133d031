//! Sends one attempt, takes in the response, and records what it proves.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use atmost_core::{
    Refusal, Text,
    call::{self, Aim, Arrival, Call, Outcome, Received, Report, Settle, State},
    credit::Amount,
    price::Meter,
    request,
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
    unattended,
};
use crate::{
    app::App,
    upstream::{self, Lane, SendError},
};

/// What the sender saw. A response's body is in the flight.
enum Seen {
    Nothing(Report),
    Response {
        outcome: Outcome,
        detail: Text,
        status: StatusCode,
        headers: HeaderMap,
        cost: Option<Amount>,
        is_replay: bool,
    },
}

pub async fn run(app: &Arc<App>, guarded: &Guarded, lane: Lane, permit: SendPermit, flight: &Flight) {
    let call = permit.call().clone();
    let seen = exchange(app, guarded, lane, permit, flight).await;
    let record = || record(app, guarded, &call, flight, &seen);
    let mut end = record().await;
    if matches!(end, Err(Error::Unavailable(_) | Error::Unconfirmed(_))) {
        // The answer may be paid for, so it is held until the store takes it. Callers are not kept waiting for that.
        app.flights.set_stranded(call.identity, true);
        flight.left.store(true, Relaxed);
        flight.progress.send_modify(|progress| progress.end = Some(end.clone().map_err(Refusal::from)));
        while matches!(end, Err(Error::Unavailable(_) | Error::Unconfirmed(_))) {
            tokio::time::sleep(Duration::from_millis(250)).await;
            end = record().await;
        }
        app.flights.set_stranded(call.identity, false);
    }
    let is_in_doubt = |end: &Result<Arc<Call>, Error>| end.as_ref().is_ok_and(|call| call.state == State::Ambiguous);
    // The first try at recovery is made while the caller waits, unless it already has part of a reply.
    if is_in_doubt(&end) && call.recovery.is_some() && !matches!(guarded.aim, Aim::Resend(_)) {
        if flight.progress.borrow().live.is_some() {
            flight.progress.send_modify(|progress| progress.end = Some(end.clone().map_err(Refusal::from)));
            return drop(unattended::recover(app, call.id).await);
        }
        end = unattended::recover(app, call.id).await.or(end);
    }
    if is_in_doubt(&end) {
        tracing::warn!(call = %call.id, "a call is ambiguous");
    }
    flight.progress.send_modify(|progress| progress.end = Some(end.map_err(Refusal::from)));
}

async fn exchange(app: &App, guarded: &Guarded, mut lane: Lane, permit: SendPermit, flight: &Flight) -> Seen {
    let (policy, call) = (&*guarded.request.policy, permit.call().clone());
    let deadline = Instant::now() + policy.timeout.duration();
    let (head, body) = match lane.send(permit, &guarded.outgoing, policy).await {
        Ok(response) => response.into_parts(),
        Err(SendError::Unsent(why)) => return Seen::Nothing(Report::Unsent(why.into())),
        Err(SendError::Unanswered(why)) => return Seen::Nothing(Report::Silence(why.into())),
    };
    let (status, mut headers) = (head.status, head.headers);
    let is_replay = headers.get("idempotent-replayed").is_some_and(|value| value == "true");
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
    let mut meter = call.bill.as_ref().map(|bill| Meter::new(&bill.quote));
    let mut events = is_event_stream.then(|| EventScanner::new(&policy.stream_end, meter.as_mut()));
    let read = timeout_at(deadline, read_body(app, body, flight, is_live, events.as_mut())).await;
    let read = read.unwrap_or_else(|_| Err(format!("it did not end within {}", policy.timeout)));
    if read.is_ok() {
        lane.reuse();
    }

    let arrival = Arrival::of(read.is_ok(), events);
    let outcome = call::classify(policy, status.as_u16(), arrival);
    let (mut detail, mut cost) = (Text::default(), None);
    if outcome != Outcome::Answered {
        if outcome == Outcome::NotRun {
            // An SDK would follow it straight past the ledger.
            headers.remove(header::LOCATION);
        }
        flight.body.edit_tail(|body| evidence::redact(body, &mut headers, &guarded.upstream.config.secrets));
        detail = evidence::describe(status, arrival, read.err(), &flight.body);
    } else if let Some(mut meter) = meter {
        meter.read_headers(|name| headers.get(name)?.to_str().ok());
        if !is_event_stream {
            flight.body.read_usage(&mut meter).await;
        }
        cost = meter.cost();
    }
    Seen::Response { outcome, detail, status, headers, cost, is_replay }
}

async fn read_body(
    app: &App,
    mut body: Body,
    flight: &Flight,
    is_live: bool,
    mut events: Option<&mut EventScanner<'_, '_>>,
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

async fn record(app: &App, guarded: &Guarded, call: &Call, flight: &Flight, seen: &Seen) -> Result<Arc<Call>, Error> {
    let policy = &guarded.request.policy;
    let report = match seen {
        Seen::Nothing(report) => report.clone(),
        Seen::Response { outcome, detail, status, headers, cost, is_replay } => {
            let request_id = policy.request_id_headers.iter().find_map(|name| headers.get(name.as_str()));
            let received = Received {
                status: status.as_u16(),
                headers: headers::to_stored(headers),
                body: app.bodies.stage(flight.attempt.into(), &flight.body).await?,
                provider_request_id: request_id.map(headers::to_text),
                cost: *cost,
                is_replay: *is_replay,
            };
            Report::Response { outcome: *outcome, detail: detail.clone(), received }
        }
    };
    let mut settle = Settle::new(call, flight.attempt, report);
    settle.abandoned = call.terms.inferred && flight.left.load(Relaxed);
    settle.pause_after = guarded.upstream.config.pause_after;
    app.engine.run(settle).await
}
