//! No call stays `submitting`: this ends the attempts that nobody will report on.

use std::sync::Arc;

use atmost_core::call::{self, Call, Report, Settle, State};
use atmost_engine::{
    Error,
    store::{CallFilter, Query},
};
use futures_util::future::try_join_all;

use crate::app::App;

const PAGE: u32 = 1000;

pub async fn sweep(app: Arc<App>) -> Result<(), Error> {
    let filter = CallFilter { state: Some(State::Submitting), ..CallFilter::default() };
    let mut after = None;
    loop {
        let calls = app.engine.list::<Call>(Query::Calls { filter: filter.clone(), after, limit: PAGE }).await?;
        let settles = calls.iter().filter_map(|call| unsent(&app, call).or_else(|| orphaned(&app, call)));
        for call in try_join_all(settles.map(|settle| app.engine.run(settle))).await? {
            tracing::warn!(call = %call.id, state = call.state.name(), "ended an attempt that had no sender");
        }
        if calls.len() < PAGE as usize {
            return Ok(());
        }
        after = calls.last().map(|call| call.id);
    }
}

/// An intent whose commit landed though it reported failure. No permit was made, so nothing was sent.
fn unsent(app: &App, call: &Call) -> Option<Settle> {
    let attempt = call.attempts.last().filter(|attempt| app.flights.is_unconfirmed(attempt.id))?;
    let report = Report::Unsent("the store did not confirm the intent".into());
    Some(Settle { call: call.id, attempt: attempt.id, report })
}

fn orphaned(app: &App, call: &Call) -> Option<Settle> {
    call::orphaned(call, app.engine.now(), |node| node == app.engine.node())
}
