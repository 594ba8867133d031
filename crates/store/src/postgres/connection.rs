//! One connection, opened when it is needed and dropped at the first sign of trouble.

use std::{error::Error, sync::Arc, time::Duration};

use atmost_engine::store::StoreError;
use tokio::time::timeout;
use tokio_postgres::Client;
use tokio_util::task::AbortOnDropHandle;

use super::url::Server;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Connection {
    server: Arc<Server>,
    /// Dropping the task closes the socket even if the server is hung, which ends any transaction on it.
    open: Option<Open>,
}

pub(super) struct Open {
    pub client: Client,
    _task: AbortOnDropHandle<Result<(), tokio_postgres::Error>>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("PostgreSQL: {}", describe(.0))]
    Driver(#[from] tokio_postgres::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Connection {
    pub fn new(server: Arc<Server>) -> Self {
        Self { server, open: None }
    }

    /// Takes the connection out, opening one if need be. It is lost unless it is given back by `keep`, so a failure,
    /// a timeout or a dropped future can never leave a half-used one behind.
    pub async fn take(&mut self) -> Result<Open, StoreError> {
        if let Some(open) = self.open.take().filter(|open| !open.client.is_closed()) {
            return Ok(open);
        }
        let connecting = async { Ok(self.server.config.connect(self.server.tls.clone()).await?) };
        let (client, connection) = within(CONNECT_TIMEOUT, connecting).await?;
        Ok(Open { client, _task: AbortOnDropHandle::new(tokio::spawn(connection)) })
    }

    pub fn keep(&mut self, open: Open) {
        self.open = Some(open);
    }
}

pub(super) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, StoreError> {
    let done =
        timeout(limit, work).await.map_err(|_| StoreError(format!("PostgreSQL did not answer within {limit:?}")))?;
    done.map_err(|failure| StoreError(failure.to_string()))
}

/// The server's message without its detail, which can quote a row.
pub(super) fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(from_server), _) => from_server.message().into(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
