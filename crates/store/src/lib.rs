//! Keeps atmost's rows in a database.
//!
//! Every table has the same shape: a key, the few columns that lists filter by, and the row itself as a document.
//! [`table`] maps rows to that shape and [`query`] writes the lists, once; a driver only runs them.

mod migration;
pub mod postgres;
mod query;
pub mod sqlite;
mod table;

use std::{sync::Arc, time::SystemTime};

use atmost_core::Time;
use atmost_engine::{
    Clock,
    store::{Reader, Writer},
};

/// An open database.
pub struct Store {
    pub reader: Arc<dyn Reader>,
    pub writer: Box<dyn Writer>,
    pub clock: Clock,
    /// What keeps this node's ids apart from other nodes', if the database is shared.
    pub id_slot: Option<u64>,
}

fn system_time() -> Time {
    Time(SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as i64))
}
