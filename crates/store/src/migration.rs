//! Decides which migrations a database still needs.

use atmost_core::digest::Hasher;
use atmost_engine::store::StoreError;

pub(crate) const CREATE_LOG: &str =
    "CREATE TABLE IF NOT EXISTS migrations (number INTEGER PRIMARY KEY, checksum TEXT NOT NULL)";
pub(crate) const READ_LOG: &str = "SELECT checksum FROM migrations ORDER BY number";

/// The SQL that brings a database up to date, and logs that it has, given the checksums already in its log.
pub(crate) fn pending(migrations: &[&str], applied: &[String]) -> Result<String, StoreError> {
    if applied.len() > migrations.len() {
        return Err(StoreError("the store was written by a newer atmost; upgrade this one to open it".into()));
    }
    let mut script = String::new();
    for (index, sql) in migrations.iter().enumerate() {
        // Line by line, so that a checkout's line endings do not matter.
        let checksum = sql.lines().fold(Hasher::new("migration"), Hasher::field).finish::<16>().to_string();
        let number = index + 1;
        match applied.get(index) {
            None => script += &format!("{sql}\nINSERT INTO migrations VALUES ({number}, '{checksum}');\n"),
            Some(logged) if *logged == checksum => {}
            Some(_) => {
                return Err(StoreError(format!(
                    "migration {number} of the store differs from this atmost's; use the build that wrote the store"
                )));
            }
        }
    }
    Ok(script)
}
