//! Reads a whole store out: as a snapshot for a backup, or row by row for a copy.

use std::path::Path;

use atmost_core::row::Kind;
use atmost_engine::store::StoreError;
use rusqlite::{Connection, OpenFlags, backup::Backup, params_from_iter, types::ValueRef};

use super::{Failure, connect};
use crate::table::{Table, Value};

const PAGE_ROWS: usize = 2000;
const PAGE_BYTES: usize = 8 << 20;

/// Writes the store as it is at one moment into the empty file `into`, while its writer carries on.
pub fn snapshot(store: &Path, into: &Path) -> Result<(), StoreError> {
    let copy = || -> Result<(), Failure> {
        let (from, mut into) = (connect(store)?, Connection::open(into)?);
        // In one step: between two, any write would make it start again.
        match Backup::new(&from, &mut into)?.step(-1)? {
            rusqlite::backup::StepResult::Done => Ok(()),
            _ => Err(StoreError("the store is locked by another program".into()).into()),
        }
    };
    Ok(copy()?)
}

/// Refuses a file that is not a whole atmost store.
pub fn check_backup(path: &Path) -> Result<(), StoreError> {
    let check = || -> rusqlite::Result<String> {
        let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.query_one("SELECT count(*) FROM migrations, restoration", [], |_| Ok(()))?;
        connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))
    };
    match check().unwrap_or_else(|error| error.to_string()) {
        verdict if verdict == "ok" => Ok(()),
        why => Err(StoreError(format!("it is not a whole backup made by `atmost backup` ({why})"))),
    }
}

pub(crate) struct Export(Connection);

type Rows = Vec<Vec<Value<'static>>>;

impl Export {
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        Ok(Self(connect(path)?))
    }

    pub fn count(&self) -> Result<u64, StoreError> {
        let counts: Vec<_> =
            Kind::ALL.iter().map(|kind| format!("(SELECT count(*) FROM {})", Table::of(*kind).name)).collect();
        let count = self.0.query_one(&format!("SELECT {}", counts.join(" + ")), [], |row| row.get::<_, i64>(0));
        Ok(count.map_err(Failure::from)? as u64)
    }

    /// The next rows, with a value for each column, and the cursor after them.
    pub fn page(&self, kind: Kind, after: Option<Value>) -> Result<Option<(Rows, Value<'static>)>, StoreError> {
        let (table, order) = (Table::of(kind), if kind == Kind::Event { "position" } else { "id" });
        let (columns, condition) =
            (table.columns(), if after.is_some() { format!("WHERE {order} > ?") } else { String::new() });
        let sql = format!(
            "SELECT {}, {order} FROM {} {condition} ORDER BY {order} LIMIT {PAGE_ROWS}",
            columns.join(", "),
            table.name
        );
        let read = || -> Result<_, Failure> {
            let mut statement = self.0.prepare_cached(&sql)?;
            let (mut found, mut rows, mut last, mut bytes) =
                (statement.query(params_from_iter(after))?, Rows::new(), None, 0);
            while bytes < PAGE_BYTES
                && let Some(row) = found.next()?
            {
                bytes += row.get_ref(columns.len() - 1)?.as_bytes().map_or(0, <[u8]>::len);
                let mut values =
                    (0..=columns.len()).map(|column| row.get_ref(column).map(value)).collect::<Result<Vec<_>, _>>()?;
                last = values.pop();
                rows.push(values);
            }
            Ok(last.map(|last| (rows, last)))
        };
        Ok(read()?)
    }
}

fn value(value: ValueRef) -> Value<'static> {
    match value {
        ValueRef::Integer(int) => Value::Int(int),
        ValueRef::Text(text) => Value::Text(String::from_utf8_lossy(text).into_owned().into()),
        ValueRef::Blob(bytes) => Value::Blob(bytes.to_vec().into()),
        ValueRef::Null | ValueRef::Real(_) => Value::Null,
    }
}
