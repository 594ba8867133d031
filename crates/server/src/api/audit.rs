use std::{convert::Infallible, sync::Arc};

use atmost_core::{key::Right, row::Kind};
use atmost_engine::store::Query;
use axum::{
    Json,
    body::Body,
    extract::State,
    response::{IntoResponse, Response},
};
use http::{HeaderMap, header};
use serde_json::json;
use tokio::sync::mpsc;
use utoipa_axum::routes;

use super::{Reply, Routes, extract::Live};
use crate::{
    app::App,
    audit::{self, Report},
    problem::Problem,
};

const JSON_LINES: &str = "application/x-ndjson";

pub fn routes() -> Routes {
    Routes::new().routes(routes!(run_audit))
}

/// Rebuilds every balance from its history, and reports what differs.
///
/// With `Accept: application/x-ndjson`, lines of `{"progress": {"entries", "of"}}` come before the report's line.
#[utoipa::path(post, path = "/v1/audit", responses((status = 200, description = "The report", body = Report)))]
async fn run_audit(State(app): State<Arc<App>>, Live(key): Live, headers: HeaderMap) -> Reply<Response> {
    key.require(Right::Operate)?;
    if headers.get(header::ACCEPT).is_none_or(|accept| accept != JSON_LINES) {
        return Ok(Json(audit::run(&app.engine, |_| ()).await?).into_response());
    }
    let of = app.engine.reader().count(Query::all(Kind::Entry)).await.map_err(atmost_engine::Error::from)?;
    let (lines, mut sent) = mpsc::channel(16);
    tokio::spawn(async move {
        // A slow reader misses some progress, and holds nothing up.
        let on_progress =
            |done: audit::Progress| drop(lines.try_send(json!({ "progress": { "entries": done.entries, "of": of } })));
        let report = audit::run(&app.engine, on_progress).await;
        drop(lines.send(report.map_or_else(|error| json!(Problem::from(error)), |report| json!(report))).await);
    });
    let body = futures_util::stream::poll_fn(move |cx| {
        sent.poll_recv(cx).map(|line| Some(Ok::<_, Infallible>(format!("{}\n", line?))))
    });
    Ok(([(header::CONTENT_TYPE, JSON_LINES)], Body::from_stream(body)).into_response())
}
