//! Gets a guarded request admitted, and starts its attempt if it is to have one.

use std::sync::Arc;

use atmost_core::{
    Refusal,
    call::{Admission, Admit, AdmitUnreachable, Call, Sender},
};
use atmost_engine::Error;
use axum::response::Response;
use tokio::sync::oneshot;

use super::{
    attempt,
    delivery::Delivery,
    incoming::{Guarded, unsent},
    reply,
};
use crate::{app::App, upstream::Lane};

type Admitted = Result<(Arc<Call>, Delivery), Error>;

pub async fn respond(app: &Arc<App>, guarded: Arc<Guarded>) -> Result<Response, Refusal> {
    let policy = guarded.request.policy.clone();
    let (call, delivery) = admit(app, guarded).await.map_err(|error| unsent(error.into()))?;
    Ok(reply::follow(app, &policy, call, delivery).await)
}

async fn admit(app: &Arc<App>, guarded: Arc<Guarded>) -> Admitted {
    let Guarded { upstream, request, .. } = &*guarded;
    if app.flights.is_stranded(request.naming.identity()) {
        return Err(Error::Unavailable("an answer to this request is still waiting to be stored".into()));
    }
    let admit = |sender| Admit { request: request.clone(), sender };
    // A new call with a lane at hand goes straight to the writer. Any other is looked up first, so that a replay
    // waits for no lane and no commit.
    let lane = match app.flights.is_probably_new(request.naming.identity()).then(|| upstream.idle_lane()).flatten() {
        Some(lane) => Ok(lane),
        None => match app.engine.admit(admit(None)).await? {
            Admission::Existing(call) => return Ok(join(app, call)),
            Admission::Sendable | Admission::Send(_) => upstream.lane(&request.policy).await?,
        },
    };
    let sender = Sender { node: app.engine.node(), attempt: app.engine.new_id() };
    let admit = admit(Some(sender));
    match lane {
        Err(why) => Ok(join(app, app.engine.run(AdmitUnreachable { admit, why: why.into() }).await?)),
        Ok(_) if app.attempts.is_closed() => Err(Refusal::not_sent("atmost is stopping").into()),
        Ok(lane) => {
            // From the intent on, the call belongs to a task of its own, which the caller cannot cancel by leaving.
            let (tell, told) = oneshot::channel();
            app.attempts.spawn(admit_and_send(app.clone(), guarded, admit, sender, lane, tell));
            told.await.unwrap_or_else(|_| Err(Error::Unavailable("atmost is stopping".into())))
        }
    }
}

async fn admit_and_send(
    app: Arc<App>,
    guarded: Arc<Guarded>,
    admit: Admit,
    sender: Sender,
    lane: Lane,
    tell: oneshot::Sender<Admitted>,
) {
    // Before the commit, so that a duplicate that sees the intent also finds the flight.
    let flight = app.flights.begin(sender.attempt, app.new_spool());
    match app.engine.admit(admit).await {
        Ok(Admission::Send(permit)) => {
            let delivery = Delivery::new(&app.engine, permit.call(), Some(flight.clone()), false);
            drop(tell.send(Ok((permit.call().clone(), delivery))));
            attempt::run(&app, &guarded, lane, permit, &flight).await;
        }
        Ok(Admission::Existing(call)) => {
            lane.give_back();
            drop(tell.send(Ok(join(&app, call))));
        }
        Ok(Admission::Sendable) => unreachable!("the admission had a sender"),
        Err(error) => {
            if matches!(error, Error::Unconfirmed(_)) {
                app.flights.note_unconfirmed(sender.attempt);
            }
            lane.give_back();
            drop(tell.send(Err(error)));
        }
    }
    app.flights.remove(sender.attempt);
}

fn join(app: &App, call: Arc<Call>) -> (Arc<Call>, Delivery) {
    let delivery = Delivery::new(&app.engine, &call, app.flights.find(&call), true);
    (call, delivery)
}
