//! Lists, as SQL that both databases understand.

use std::fmt::Write;

use atmost_core::{call::State, row::Kind};
use atmost_engine::store::{CallFilter, Query};

use crate::table::{self, Table, Value};

/// Selects the `doc` of some rows of one kind. Parameters are `$1`, `$2`, … in order.
pub(crate) struct Select {
    pub kind: Kind,
    pub sql: String,
    pub parameters: Vec<Value<'static>>,
}

impl Select {
    pub fn new(query: &Query) -> Self {
        match query {
            Query::All { kind, after, limit } => {
                Self::from(*kind).and("id >", after.as_ref().map(table::id)).finish("id", *limit)
            }
            Query::Calls { filter, after, limit } => {
                Self::calls(filter).and("id <", after.map(|id| Value::Int(id.0))).finish("id DESC", *limit)
            }
            Query::Due { by, limit } => Self::from(Kind::Due).and("at <=", Some(Value::Int(by.0))).finish("at", *limit),
        }
    }

    fn calls(filter: &CallFilter) -> Self {
        let CallFilter { state, tenant, upstream, account, subject, key } = filter;
        let mut select = Self::from(Kind::Call);
        if let Some(state) = state {
            // Spelled out, since a planner uses a partial index only if it can see that the index applies.
            let indexed = if *state == State::Completed { "" } else { " AND state <> 'completed'" };
            select.sql += &format!(" AND state = '{}'{indexed}", state.name());
        }
        let columns = [
            ("tenant =", tenant),
            ("upstream =", upstream),
            ("account =", account),
            ("subject =", subject),
            ("key =", key),
        ];
        columns.into_iter().fold(select, |select, (test, value)| select.and(test, value.as_deref().map(Value::from)))
    }

    fn from(kind: Kind) -> Self {
        Self { kind, sql: format!("SELECT doc FROM {} WHERE true", Table::of(kind).name), parameters: Vec::new() }
    }

    fn and(mut self, test: &str, value: Option<Value>) -> Self {
        if let Some(value) = value {
            self.parameters.push(value.into_owned());
            let _ = write!(self.sql, " AND {test} ${}", self.parameters.len());
        }
        self
    }

    fn finish(mut self, order: &str, limit: u32) -> Self {
        self.parameters.push(Value::Int(limit.into()));
        let _ = write!(self.sql, " ORDER BY {order} LIMIT ${}", self.parameters.len());
        self
    }
}
