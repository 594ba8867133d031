//! Reads, on connections of their own. Loads that arrive together share one statement, as commands share one commit.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use atmost_core::row::{Name, Row};
use atmost_engine::store::{Query, Reader, StoreError};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::{
    connection::{Connection, within},
    statement,
    url::Server,
};
use crate::{query::Select, table};

const LOAD_TIMEOUT: Duration = Duration::from_secs(3);
const LIST_TIMEOUT: Duration = Duration::from_secs(8);
const LISTS_AT_ONCE: usize = 3;
const MAX_QUEUED: usize = 16_384;
/// Few enough that a statement of whole chunks is still a few megabytes.
const LOADS_AT_ONCE: usize = 64;

type Loaded = Result<Vec<Option<Row>>, StoreError>;

pub(super) struct PostgresReader {
    loads: mpsc::Sender<(Vec<Name>, oneshot::Sender<Loaded>)>,
    server: Arc<Server>,
    idle: Mutex<Vec<Connection>>,
    lists: Semaphore,
}

impl PostgresReader {
    pub fn new(server: &Arc<Server>) -> Self {
        let (loads, queue) = mpsc::channel(MAX_QUEUED);
        tokio::spawn(serve_loads(Connection::new(server.clone()), queue));
        Self { loads, server: server.clone(), idle: Mutex::default(), lists: Semaphore::new(LISTS_AT_ONCE) }
    }

    async fn select(&self, sql: &str, select: &Select) -> Result<Vec<tokio_postgres::Row>, StoreError> {
        within(LIST_TIMEOUT, async {
            let _turn = self.lists.acquire().await;
            let idle = self.idle.lock().pop();
            let mut connection = idle.unwrap_or_else(|| Connection::new(self.server.clone()));
            let open = connection.take().await?;
            let parameters: Vec<_> =
                select.parameters.iter().map(|value| (value as _, value.postgres_type())).collect();
            let rows = open.client.query_typed(sql, &parameters).await?;
            connection.keep(open);
            self.idle.lock().push(connection);
            Ok(rows)
        })
        .await
    }
}

async fn serve_loads(mut connection: Connection, mut queue: mpsc::Receiver<(Vec<Name>, oneshot::Sender<Loaded>)>) {
    let mut loads = Vec::new();
    while queue.recv_many(&mut loads, LOADS_AT_ONCE).await > 0 {
        let names: Vec<_> = loads.iter().flat_map(|(names, _)| names).cloned().collect();
        let loaded = async {
            let open = connection.take().await?;
            let rows = within(LOAD_TIMEOUT, statement::load(&open.client, &names)).await?;
            connection.keep(open);
            Ok::<_, StoreError>(rows.into_iter())
        };
        let mut loaded = loaded.await;
        if loaded.is_err() {
            // Those that queued meanwhile have waited long enough.
            loads.extend(std::iter::from_fn(|| queue.try_recv().ok()));
        }
        for (names, reply) in loads.drain(..) {
            let _ =
                reply.send(loaded.as_mut().map(|rows| rows.take(names.len()).collect()).map_err(|error| error.clone()));
        }
    }
}

#[async_trait]
impl Reader for PostgresReader {
    async fn load(&self, names: &[Name]) -> Loaded {
        let (reply, replied) = oneshot::channel();
        self.loads.try_send((names.to_vec(), reply)).map_err(|_| StoreError("too many reads are waiting".into()))?;
        replied.await.map_err(|_| StoreError("atmost is stopping".into()))?
    }

    async fn list(&self, query: Query) -> Result<Vec<Row>, StoreError> {
        let select = Select::new(&query);
        let rows = self.select(&select.rows(statement::doc_bytes(select.kind)), &select).await?;
        Ok(rows.iter().map(|row| table::decode(select.kind, row.get(0))).collect())
    }

    async fn count(&self, query: Query) -> Result<u64, StoreError> {
        let select = Select::new(&query);
        Ok(self.select(&select.count(), &select).await?.first().map_or(0, |row| row.get::<_, i64>(0) as u64))
    }
}
