use async_trait::async_trait;
use atmost_core::{
    row::{Name, Row},
    txn::Write,
};
use atmost_engine::store::{StoreError, Writer};
use rusqlite::{Connection, params_from_iter};

use super::{Failure, Statements, load, run};
use crate::table;

/// Blocks its thread, which the engine keeps for this purpose.
pub(super) struct SqliteWriter {
    connection: Connection,
}

impl SqliteWriter {
    pub fn new(connection: Connection) -> Self {
        Self { connection }
    }

    fn write(&self, write: &Write) -> Result<(), Failure> {
        let (sql, values) = match write {
            Write::Insert(name, row) => (&Statements::of(name.kind()).insert, table::values(name, row)),
            Write::Put(name, row) => (&Statements::of(name.kind()).put, table::values(name, row)),
            Write::Delete(name) => (&Statements::of(name.kind()).delete, vec![table::id(name)]),
        };
        self.connection.prepare_cached(sql)?.execute(params_from_iter(values))?;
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

    async fn commit(&mut self, writes: Vec<Write>) -> Result<(), StoreError> {
        let committed = writes.iter().try_for_each(|write| self.write(write));
        Ok(committed.and_then(|()| run(&self.connection, "COMMIT"))?)
    }
}
