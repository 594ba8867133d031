//! The shared store: any number of equal nodes on one PostgreSQL database.
//!
//! Nothing here outlives a transaction on the server (no prepared statement, session lock or session setting), so it
//! works behind PgBouncer in transaction mode.

mod connection;
mod copy;
mod reader;
mod statement;
mod url;
mod writer;

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use atmost_core::{Period, Time, id::Ids};
use atmost_engine::store::StoreError;
use tokio_postgres::Client;

pub use self::copy::copy_from_sqlite;
use self::{
    connection::{Connection, Failure, within},
    reader::PostgresReader,
    url::Server,
    writer::PostgresWriter,
};
use crate::{Store, migration, system_time};

const MIGRATIONS: &[&str] = &[include_str!("migrations/001.sql")];
/// Other nodes that start at the same moment wait for the one that migrates.
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(300);
const NOW: &str = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint";

/// Advisory locks with two keys, which are apart from those of rows, with one.
mod lock {
    pub const MIGRATION: &str = "(1635020141, 1)";
    /// Shared by every batch, and taken alone by one that changes what all of them read.
    pub const STORE: &str = "(1635020141, 2)";
    pub const EVENTS: &str = "(1635020141, 3)";
}

/// Opens the database, making or upgrading its tables as needed.
pub async fn open(url: &str) -> Result<Store, StoreError> {
    let server = Arc::new(Server::parse(url)?);
    let open = Connection::new(server.clone()).take().await?;
    let (slot, now) = within(MIGRATION_TIMEOUT, async {
        migrate(&open.client).await?;
        Ok((
            free_slot(&open.client).await?,
            open.client.query_typed_one(&format!("SELECT {NOW}"), &[]).await?.try_get(0)?,
        ))
    })
    .await?;
    let clock = Arc::new(ServerClock::default());
    clock.set(Time(now));
    Ok(Store {
        reader: Arc::new(PostgresReader::new(&server)),
        writer: Box::new(PostgresWriter::new(Connection::new(server), clock.clone())),
        clock: Arc::new(move || clock.now()),
        id_slot: Some(slot),
    })
}

async fn migrate(client: &Client) -> Result<(), Failure> {
    // In any other, one name that it cannot hold would fail a whole batch.
    if client.query_typed_one("SHOW server_encoding", &[]).await?.try_get::<_, &str>(0)? != "UTF8" {
        return Err(StoreError("its encoding is not UTF8; create it with ENCODING 'UTF8'".into()).into());
    }
    let begin = format!(
        "{} SET LOCAL client_min_messages = warning; SELECT pg_advisory_xact_lock{}; {}",
        writer::BEGIN,
        lock::MIGRATION,
        migration::CREATE_LOG
    );
    client.batch_execute(&begin).await?;
    let applied = client.query_typed(migration::READ_LOG, &[]).await?;
    let applied = applied.iter().map(|row| row.try_get(0)).collect::<Result<Vec<_>, _>>()?;
    Ok(client.batch_execute(&format!("{} COMMIT", migration::pending(MIGRATIONS, &applied)?)).await?)
}

/// The sequence comes round again after some thousands of starts, so a slot may still be an old node's.
async fn free_slot(client: &Client) -> Result<u64, Failure> {
    let next = format!(
        "SELECT slot, EXISTS (SELECT FROM nodes WHERE id % {0} = slot % {0}) FROM nextval('id_slots') slot",
        Ids::SLOTS
    );
    for _ in 0..Ids::SLOTS {
        let row = client.query_typed_one(&next, &[]).await?;
        if !row.try_get::<_, bool>(1)? {
            return Ok(row.try_get::<_, i64>(0)? as u64);
        }
    }
    Err(StoreError(format!("the database has {} nodes already", Ids::SLOTS)).into())
}

/// The database's clock, as this machine's plus the difference that the last batch saw. Every node then agrees on
/// when a lease, a window or an approval ends.
#[derive(Default)]
struct ServerClock {
    ahead_by: AtomicI64,
}

impl ServerClock {
    fn set(&self, now: Time) {
        self.ahead_by.store((now - system_time()).0, Relaxed);
    }

    fn now(&self) -> Time {
        system_time() + Period(self.ahead_by.load(Relaxed))
    }
}
