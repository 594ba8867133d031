//! What the engine needs from a database. A store loads and writes rows, and holds no rules.

use async_trait::async_trait;
use atmost_core::{
    Text, Time,
    call::State,
    id::CallId,
    row::{Kind, Name, Row},
    txn::Write,
};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(pub String);

/// One batch at a time: `begin`, then `commit`. A `begin` abandons whatever the last one left open.
#[async_trait]
pub trait Writer: Send {
    /// Keeps other writers away from these rows, present or not, and returns them in the order asked.
    async fn begin(&mut self, names: &[Name]) -> Result<Vec<Option<Row>>, StoreError>;

    /// Makes all the writes durable, or none. After an error, nobody knows which.
    async fn commit(&mut self, writes: Vec<Write>) -> Result<(), StoreError>;
}

/// Reads what has been committed, without waiting for the writer.
#[async_trait]
pub trait Reader: Send + Sync {
    /// The rows as they were at one moment, in the order asked.
    async fn load(&self, names: &[Name]) -> Result<Vec<Option<Row>>, StoreError>;

    async fn list(&self, query: Query) -> Result<Vec<Row>, StoreError>;
}

#[derive(Clone, Debug)]
pub enum Query {
    /// Rows of one kind, in the order of their names.
    All { kind: Kind, after: Option<Name>, limit: u32 },
    /// Newest first.
    Calls { filter: CallFilter, after: Option<CallId>, limit: u32 },
    /// Earliest first.
    Due { by: Time, limit: u32 },
}

#[derive(Clone, Debug, Default)]
pub struct CallFilter {
    pub state: Option<State>,
    pub tenant: Option<Text>,
    pub upstream: Option<Text>,
    pub account: Option<Text>,
    pub subject: Option<Text>,
    pub key: Option<Text>,
}

impl Query {
    /// Every row of a kind that has few.
    pub fn all(kind: Kind) -> Self {
        Self::All { kind, after: None, limit: u32::MAX }
    }
}
