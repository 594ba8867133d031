//! Accepts connections, and hands each request to the gateway or the API.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use atmost_core::Refusal;
use axum::{
    Router,
    response::{IntoResponse, Response},
};
use futures_util::FutureExt;
use http::{Request, StatusCode};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
};
use tokio_util::task::TaskTracker;
use tower_service::Service;

use crate::{app::App, gateway, problem::Problem, upstream::Upstream};

const MAX_CONNECTIONS: usize = 32_768;
const MAX_HEADER_BYTES: usize = 64 * 1024;

/// What a listener serves.
#[derive(Clone)]
pub enum Front {
    /// The API, and every upstream under `/to/`.
    Main(Router),
    /// One upstream with no prefix, for SDKs that cannot take one.
    Upstream(Arc<Upstream>),
}

/// Returns when the server stops. The connections then finish their current request under `connections`.
pub async fn accept(app: Arc<App>, listener: TcpListener, front: Front, connections: TaskTracker) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let next = async || (room.clone().acquire_owned().await, listener.accept().await);
    while let Some((place, accepted)) = app.stopping.run_until_cancelled(next()).await {
        match accepted {
            Ok((stream, _)) => {
                connections.spawn(serve(app.clone(), front.clone(), stream).map(|()| drop(place)));
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn serve(app: Arc<App>, front: Front, stream: TcpStream) {
    let _ = stream.set_nodelay(true);
    let service = service_fn(|request| async { Ok::<_, Infallible>(respond(&app, &front, request).await) });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(app.limits.header_timeout.duration());
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    // A token of its own, so that polling it takes no lock that other connections want.
    if app.stopping.child_token().run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

async fn respond(app: &Arc<App>, front: &Front, request: Request<Incoming>) -> Response {
    if request.headers().iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>() > MAX_HEADER_BYTES
    {
        let refusal = Refusal::TooLarge(format!("the headers are over {MAX_HEADER_BYTES} bytes; nothing was sent"));
        return Problem::from(refusal).with_status(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE).into_response();
    }
    match front {
        Front::Upstream(upstream) => gateway::respond(app, Some(upstream), request).await,
        Front::Main(_) if request.uri().path().starts_with(gateway::PREFIX) => {
            gateway::respond(app, None, request).await
        }
        Front::Main(api) => api.clone().call(request).await.into_response(),
    }
}
