use std::time::{Duration, Instant};

use async_trait::async_trait;
use atmost_core::{
    row::{Name, Row},
    txn::Write,
};
use atmost_engine::store::{Commit, StoreError, Writer};
use rusqlite::{Connection, params_from_iter};

use super::{BUSY_TIMEOUT, Checkpointer, Failure, Statements, load, run};
use crate::table;

/// How long a busy store may put off emptying its WAL. A quiet one does it at once.
const ERASED_LINGER: Duration = Duration::from_secs(10);

/// Blocks its thread, which the engine keeps for this purpose.
pub(super) struct SqliteWriter {
    checkpointer: Checkpointer,
    connection: Connection,
    /// Since when the WAL has held bodies that were erased.
    erased_at: Option<Instant>,
}

impl SqliteWriter {
    pub fn new(connection: Connection, checkpointer: Checkpointer) -> Self {
        Self { checkpointer, connection, erased_at: None }
    }

    fn write(&self, writes: &mut [Write]) -> Result<(), Failure> {
        // Runs of one statement, each in the order of its table. Events keep the order of their ids, which is theirs.
        let run_of = |write: &Write| (write.name().kind(), std::mem::discriminant(write));
        writes.sort_unstable_by(|a, b| {
            (matches!(a, Write::Insert(..)), a.name()).cmp(&(matches!(b, Write::Insert(..)), b.name()))
        });
        for run in writes.chunk_by(|a, b| run_of(a) == run_of(b)) {
            let statements = Statements::of(run[0].name().kind());
            let mut statement = self.connection.prepare_cached(match run[0] {
                Write::Insert(..) => &statements.insert,
                Write::Put(..) => &statements.put,
                Write::Delete(_) => &statements.delete,
            })?;
            for write in run {
                match write {
                    Write::Insert(name, row) | Write::Put(name, row) => {
                        statement.execute(params_from_iter(table::values(name, row)))
                    }
                    Write::Delete(name) => statement.execute([table::id(name)]),
                }?;
            }
        }
        Ok(())
    }

    fn roll_back(&self) -> Result<(), Failure> {
        if self.connection.is_autocommit() { Ok(()) } else { run(&self.connection, "ROLLBACK") }
    }
}

#[async_trait]
impl Writer for SqliteWriter {
    async fn begin(&mut self, names: &[Name]) -> Result<Vec<Option<Row>>, StoreError> {
        self.roll_back()?;
        run(&self.connection, "BEGIN IMMEDIATE")?;
        Ok(load(&self.connection, names)?)
    }

    async fn commit(&mut self, mut writes: Vec<Write>) -> Result<Commit, StoreError> {
        self.write(&mut writes)?;
        run(&self.connection, "COMMIT")?;
        self.checkpointer.after_commit(&self.connection);
        if writes.iter().any(|write| matches!(write, Write::Delete(Name::Chunk(_)))) {
            self.erased_at.get_or_insert_with(Instant::now);
        }
        if self.erased_at.is_some_and(|at| at.elapsed() > ERASED_LINGER) {
            self.tidy();
        }
        Ok(Commit::Done)
    }

    /// Empties the WAL of erased bodies, unless a reader is in the way.
    fn tidy(&mut self) {
        if self.erased_at.is_some() && self.roll_back().is_ok() {
            let _ = self.connection.busy_timeout(Duration::from_millis(20));
            let was_busy = self.connection.query_one("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0));
            self.erased_at = was_busy.unwrap_or(true).then(Instant::now);
            let _ = self.connection.busy_timeout(BUSY_TIMEOUT);
        }
    }
}
