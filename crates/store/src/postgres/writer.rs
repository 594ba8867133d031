//! A batch takes two round trips: lock and load, then write and commit.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use atmost_core::{
    Time,
    digest::Hasher,
    row::{Kind, Name, Row},
    txn::Write,
};
use atmost_engine::store::{Commit, StoreError, Writer};
use futures_util::TryFutureExt;
use tokio_postgres::types::Type;

use super::{
    NOW, ServerClock,
    connection::{Connection, Failure, Open, within},
    lock,
    statement::{self, Statement},
};
use crate::table::{self, Value};

/// `remote_apply` is the one setting that promises more than `on`.
pub(super) const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; \
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') <> 'remote_apply';";
/// A node that is paused in mid-batch must not hold the others up for long.
const LIMITS: &str = "SET LOCAL idle_in_transaction_session_timeout = '2s'; SET LOCAL statement_timeout = '20s'";
/// No timeout of the server's ends a session whose client froze in the middle of a message. Ending one only rolls it back.
const END_FROZEN: &str = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
    WHERE datname = current_database() AND usename = current_user AND wait_event_type = 'Client' \
    AND xact_start < now() - interval '4 seconds' \
    AND pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND classid = 1635020141 AND objid = 2 AND granted)";
const BEGIN_TIMEOUT: Duration = Duration::from_secs(5);
const COMMIT_TIMEOUT: Duration = Duration::from_secs(10);
/// The server's table of locks is small. A batch that names more takes the whole store instead.
const MAX_ROW_LOCKS: usize = 600;

pub(super) struct PostgresWriter {
    connection: Connection,
    clock: Arc<ServerClock>,
    /// The connection while it is in a transaction, and whether that has the store alone.
    begun: Option<(Open, bool)>,
    next_is_alone: bool,
    /// The last batch did not get to its end, perhaps for a lock that a frozen node holds.
    was_stuck: bool,
}

impl PostgresWriter {
    pub fn new(connection: Connection, clock: Arc<ServerClock>) -> Self {
        Self { connection, clock, begun: None, next_is_alone: false, was_stuck: false }
    }
}

/// Nearly every batch reads these, and few change them. Locking them one by one would make all nodes take turns.
fn is_read_by_all(kind: Kind) -> bool {
    matches!(kind, Kind::Key | Kind::Pause | Kind::Restoration)
}

/// A row that does not exist yet needs a lock too, so these are advisory. Sorting them rules out deadlock.
fn row_locks(names: &[Name]) -> Vec<i64> {
    let lock = |name: &Name| {
        let hasher = Hasher::new("lock").number(name.kind() as i64);
        let hasher = match table::id(name) {
            Value::Int(id) => hasher.number(id),
            Value::Blob(id) => hasher.field(id),
            Value::Text(_) | Value::Null => unreachable!("an id is a number or bytes"),
        };
        i64::from_be_bytes(hasher.finish().0)
    };
    let mut locks: Vec<_> = names.iter().filter(|name| !is_read_by_all(name.kind())).map(lock).collect();
    locks.sort_unstable();
    locks
}

#[async_trait]
impl Writer for PostgresWriter {
    async fn begin(&mut self, names: &[Name]) -> Result<Vec<Option<Row>>, StoreError> {
        self.begun = None;
        let mut locks = row_locks(names);
        let is_alone = std::mem::take(&mut self.next_is_alone) || locks.len() > MAX_ROW_LOCKS;
        locks.retain(|_| !is_alone);
        let begin = format!(
            "{BEGIN} {LIMITS}; SELECT pg_advisory_xact_lock{}{}",
            if is_alone { "" } else { "_shared" },
            lock::STORE
        );
        let lock = format!("SELECT count(pg_advisory_xact_lock(lock)), {NOW} FROM unnest($1) lock");
        let open = self.connection.take().await?;
        if std::mem::replace(&mut self.was_stuck, true) {
            within(BEGIN_TIMEOUT, open.client.batch_execute(END_FROZEN).err_into()).await?;
        }
        // Sent together, and run in this order. The load is a statement of its own, so it sees what the locks waited for.
        let (_, locked, rows) = within(BEGIN_TIMEOUT, async {
            let locks = [(&locks as _, Type::INT8_ARRAY)];
            let (begun, locked) = (open.client.batch_execute(&begin), open.client.query_typed_one(&lock, &locks));
            tokio::try_join!(biased; begun.err_into(), locked.err_into(), statement::load(&open.client, names))
        })
        .await?;
        self.clock.set(Time(locked.get(1)));
        self.begun = Some((open, is_alone));
        Ok(rows)
    }

    async fn commit(&mut self, writes: Vec<Write>) -> Result<Commit, StoreError> {
        let (open, is_alone) = self.begun.take().expect("a commit follows a begin");
        let changes = |wanted: fn(Kind) -> bool| writes.iter().any(|write| wanted(write.name().kind()));
        let client = &open.client;
        let commit = if changes(is_read_by_all) && !is_alone {
            self.next_is_alone = true;
            within(BEGIN_TIMEOUT, client.batch_execute("ROLLBACK").err_into()).await?;
            Commit::Again
        } else {
            // Held until the commit, so events get their positions in the order that readers will see them.
            let order_events = async {
                if changes(|kind| kind == Kind::Event) {
                    client.batch_execute(&format!("SELECT pg_advisory_xact_lock{}", lock::EVENTS)).await?;
                }
                Ok::<_, Failure>(())
            };
            // COMMIT reports success even when it rolls back a failed transaction, so every result counts.
            let statement = Statement::writing(&writes);
            let all = async {
                tokio::try_join!(biased; order_events, statement.write(client), client.batch_execute("COMMIT").err_into())
            };
            within(COMMIT_TIMEOUT, all).await?;
            Commit::Done
        };
        self.connection.keep(open);
        self.was_stuck = false;
        Ok(commit)
    }
}
