//! Moves a SQLite store into an empty PostgreSQL database, row for row, in one transaction.

use std::{path::Path, sync::Arc, time::Duration};

use atmost_core::row::Kind;
use atmost_engine::store::StoreError;
use futures_util::TryFutureExt;

use super::{
    MIGRATION_TIMEOUT,
    connection::{Connection, within},
    lock, migrate,
    statement::Statement,
    url::Server,
    writer::BEGIN,
};
use crate::{sqlite::Export, table::Table};

const STEP_TIMEOUT: Duration = Duration::from_secs(300);

/// Returns how many rows it copied. `on_progress` gets how many are done, and of how many.
pub async fn copy_from_sqlite(
    source: &Path,
    url: &str,
    mut on_progress: impl FnMut(u64, u64),
    before_commit: impl FnOnce() -> Result<(), StoreError>,
) -> Result<u64, StoreError> {
    let export = Export::open(source)?;
    let open = Connection::new(Arc::new(Server::parse(url)?)).take().await?;
    let client = &open.client;
    within(MIGRATION_TIMEOUT, migrate(client)).await?;
    let begin = format!("{BEGIN} SELECT pg_advisory_xact_lock{}", lock::STORE);
    within(STEP_TIMEOUT, client.batch_execute(&begin).err_into()).await?;

    let tables: Vec<_> =
        Kind::ALL.iter().map(|kind| format!("EXISTS (SELECT FROM {})", Table::of(*kind).name)).collect();
    let is_used =
        within(STEP_TIMEOUT, client.query_typed_one(&format!("SELECT {}", tables.join(" OR ")), &[]).err_into())
            .await?;
    if is_used.get(0) {
        return Err(StoreError("the PostgreSQL database already has a store in it; copy into an empty one".into()));
    }
    let (mut done, total) = (0, export.count()?);
    for kind in Kind::ALL {
        let mut after = None;
        while let Some((rows, last)) = export.page(*kind, after)? {
            (done, after) = (done + rows.len() as u64, Some(last));
            let mut statement = Statement::default();
            statement.insert(*kind, rows, false);
            within(STEP_TIMEOUT, statement.write(client)).await?;
            on_progress(done, total);
        }
    }
    before_commit()?;
    within(STEP_TIMEOUT, client.batch_execute("COMMIT").err_into()).await?;
    Ok(done)
}
