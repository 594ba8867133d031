//! The embedded store: one writer, any number of readers, WAL, and a sync at every commit.

mod checkpointer;
mod export;
mod reader;
mod writer;

use std::{
    path::Path,
    sync::{Arc, LazyLock},
    time::Duration,
};

use atmost_core::row::{Kind, Name, Row};
use atmost_engine::store::StoreError;
use rusqlite::{Connection, ToSql, TransactionBehavior, types::Assign};

pub(crate) use self::export::Export;
pub use self::export::{check_backup, snapshot};
use self::{checkpointer::Checkpointer, reader::SqliteReader, writer::SqliteWriter};
use crate::{
    Store, migration, system_time,
    table::{self, Table, Value},
};

/// Only a stranger, such as a person's sqlite3 shell, can hold the lock.
const BUSY_TIMEOUT: Duration = Duration::from_secs(2);

const MIGRATIONS: &[&str] = &[include_str!("migrations/001.sql")];

const WRITER_SETTINGS: &str = "
    PRAGMA journal_mode = WAL;
    -- Erased bodies are overwritten, not just unlinked.
    PRAGMA secure_delete = ON;
    -- A commit that split a page walks the whole cache, which costs more than reading pages again from the system's.
    PRAGMA cache_size = -3072;
    PRAGMA cache_spill = OFF;
    -- Only for when the checkpointer falls far behind.
    PRAGMA wal_autocheckpoint = 65536;
    PRAGMA journal_size_limit = 268435456;
";

/// Opens the database, making or upgrading it as needed. The caller keeps other processes away.
pub fn open(path: &Path) -> Result<Store, StoreError> {
    let mut connection = connect(path)?;
    connection.execute_batch(WRITER_SETTINGS).map_err(Failure::from)?;
    migrate(&mut connection)?;
    Ok(Store {
        reader: Arc::new(SqliteReader::new(path)),
        writer: Box::new(SqliteWriter::new(connection, Checkpointer::new(path)?)),
        clock: Arc::new(system_time),
        id_slot: None,
    })
}

fn connect(path: &Path) -> Result<Connection, Failure> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(128);
    // NORMAL could lose a committed intent with the power, and the call would then be sent again.
    connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY")?;
    Ok(connection)
}

fn migrate(connection: &mut Connection) -> Result<(), Failure> {
    let tx = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    tx.execute_batch(migration::CREATE_LOG)?;
    let applied = tx.prepare(migration::READ_LOG)?.query_map([], |row| row.get(0))?.collect::<Result<Vec<_>, _>>()?;
    tx.execute_batch(&migration::pending(MIGRATIONS, &applied)?)?;
    Ok(tx.commit()?)
}

/// The statements for one table.
struct Statements {
    select: String,
    insert: String,
    put: String,
    delete: String,
}

impl Statements {
    fn of(kind: Kind) -> &'static Self {
        static ALL: LazyLock<Vec<Statements>> =
            LazyLock::new(|| Kind::ALL.iter().map(|kind| Statements::new(*kind)).collect());
        &ALL[kind as usize]
    }

    fn new(kind: Kind) -> Self {
        let table = Table::of(kind);
        let (name, columns) = (table.name, table.columns());
        let insert =
            format!("INSERT INTO {name} ({}) VALUES (?{})", columns.join(", "), ", ?".repeat(columns.len() - 1));
        Self {
            select: format!("SELECT doc FROM {name} WHERE id = ?"),
            put: format!("{insert} {}", table.on_conflict()),
            insert,
            delete: format!("DELETE FROM {name} WHERE id = ?"),
        }
    }
}

fn load(connection: &Connection, names: &[Name]) -> Result<Vec<Option<Row>>, Failure> {
    let mut loaded = Vec::with_capacity(names.len());
    for names in names.chunk_by(|a, b| a.kind() == b.kind()) {
        let kind = names[0].kind();
        let mut select = connection.prepare_cached(&Statements::of(kind).select)?;
        for name in names {
            loaded.push(select.query([table::id(name)])?.next()?.map(|row| decode(kind, row)).transpose()?);
        }
    }
    Ok(loaded)
}

fn decode(kind: Kind, row: &rusqlite::Row) -> Result<Row, Failure> {
    Ok(table::decode(kind, row.get_ref(0)?.as_bytes().map_err(rusqlite::Error::from)?))
}

fn run(connection: &Connection, sql: &str) -> Result<(), Failure> {
    Ok(connection.prepare_cached(sql)?.execute([]).map(drop)?)
}

impl ToSql for Value<'_> {
    fn to_sql(&self, assign: Assign) -> rusqlite::Result<()> {
        match self {
            Value::Null => assign.assign_null(),
            Value::Int(int) => assign.assign_int(*int),
            Value::Text(text) => assign.assign_transient_text(text),
            Value::Blob(bytes) => assign.assign_transient_blob(bytes),
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("SQLite: {0}{hint}", hint = hint(.0))]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
}

fn hint(error: &rusqlite::Error) -> &'static str {
    use rusqlite::ErrorCode::{DiskFull, SystemIoFailure};
    match error.sqlite_error_code() {
        Some(DiskFull | SystemIoFailure) => "; check that the data folder's disk has free space",
        _ => "",
    }
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        Self(failure.to_string())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_linked_sqlite_has_the_fix_for_commits_lost_on_a_wal_reset() {
        assert!(rusqlite::version_number() >= 3_051_003);
    }
}
