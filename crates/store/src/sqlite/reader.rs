use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use atmost_core::row::{Name, Row};
use atmost_engine::store::{Query, Reader, StoreError};
use parking_lot::Mutex;
use rusqlite::{Connection, params_from_iter};
use tokio::sync::Semaphore;

use super::{Failure, connect, decode, load, run};
use crate::query::Select;

const MAX_LISTS_AT_ONCE: usize = 4;

pub(super) struct SqliteReader {
    pool: Arc<Pool>,
    lists: Semaphore,
}

struct Pool {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
}

impl SqliteReader {
    pub fn new(path: &Path) -> Self {
        let pool = Arc::new(Pool { path: path.into(), idle: Mutex::default() });
        Self { pool, lists: Semaphore::new(MAX_LISTS_AT_ONCE) }
    }

    async fn scan<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Connection) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (_turn, pool) = (self.lists.acquire().await, self.pool.clone());
        tokio::task::spawn_blocking(move || pool.read(read)).await.map_err(|error| StoreError(error.to_string()))?
    }
}

impl Pool {
    /// A connection that fails is dropped, and its transaction with it.
    fn read<T>(&self, read: impl FnOnce(&Connection) -> Result<T, Failure>) -> Result<T, StoreError> {
        let idle = self.idle.lock().pop();
        let connection = idle.map_or_else(|| connect(&self.path), Ok)?;
        let result = read(&connection)?;
        self.idle.lock().push(connection);
        Ok(result)
    }
}

#[async_trait]
impl Reader for SqliteReader {
    /// Runs in place: a few lookups take less time than handing them to another thread would.
    async fn load(&self, names: &[Name]) -> Result<Vec<Option<Row>>, StoreError> {
        self.pool.read(|connection| {
            if names.len() == 1 {
                return load(connection, names);
            }
            run(connection, "BEGIN")?;
            let rows = load(connection, names)?;
            run(connection, "COMMIT")?;
            Ok(rows)
        })
    }

    async fn list(&self, query: Query) -> Result<Vec<Row>, StoreError> {
        let select = Select::new(&query);
        self.scan(move |connection| {
            let mut statement = connection.prepare_cached(&select.rows("doc"))?;
            statement.query(params_from_iter(select.parameters))?.and_then(|row| decode(select.kind, row)).collect()
        })
        .await
    }

    async fn count(&self, query: Query) -> Result<u64, StoreError> {
        let select = Select::new(&query);
        self.scan(move |connection| {
            let count: i64 =
                connection.query_one(&select.count(), params_from_iter(select.parameters), |row| row.get(0))?;
            Ok(count as u64)
        })
        .await
    }
}
