//! Keeps atmost's rows in a database.
//!
//! Every table has the same shape: a key, the few columns that lists filter by, and the row itself as a document.
//! [`table`] maps rows to that shape and [`query`] writes the lists, once; a driver only runs them.

mod migration;
mod query;
pub mod sqlite;
mod table;

use std::sync::Arc;

use atmost_engine::store::{Reader, Writer};

/// An open database.
pub struct Store {
    pub reader: Arc<dyn Reader>,
    pub writer: Box<dyn Writer>,
}
