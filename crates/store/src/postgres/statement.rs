//! Builds the one statement that loads a batch's rows and the one that writes them. Values travel as arrays.

use std::{collections::BTreeMap, error::Error};

use atmost_core::{
    row::{Kind, Name, Row},
    txn::Write,
};
use bytes::BytesMut;
use tokio_postgres::{
    Client,
    types::{IsNull, ToSql, Type, to_sql_checked},
};

use super::connection::Failure;
use crate::table::{self, Table, Value};

#[derive(Default)]
pub(super) struct Statement<'a> {
    parts: Vec<String>,
    arrays: Vec<(Vec<Value<'a>>, Type)>,
}

impl<'a> Statement<'a> {
    /// Adds a parameter, and returns its name.
    fn array(&mut self, column: &str, values: Vec<Value<'a>>) -> String {
        let kind = match values.iter().find(|value| **value != Value::Null) {
            Some(Value::Int(_)) => Type::INT8_ARRAY,
            Some(Value::Blob(_)) => Type::BYTEA_ARRAY,
            None if Table::is_optional_integer(column) => Type::INT8_ARRAY,
            _ => Type::TEXT_ARRAY,
        };
        self.arrays.push((values, kind));
        format!("${}", self.arrays.len())
    }

    /// Each row has a value for every column of the table.
    pub fn insert(&mut self, kind: Kind, rows: Vec<Vec<Value<'a>>>, may_exist: bool) {
        let table = Table::of(kind);
        let (names, mut columns) = (table.columns(), vec![Vec::with_capacity(rows.len()); table.columns().len()]);
        rows.into_iter().for_each(|row| columns.iter_mut().zip(row).for_each(|(column, value)| column.push(value)));
        let arrays: Vec<_> = names.iter().zip(columns).map(|(name, values)| self.array(name, values)).collect();
        let conflict = if may_exist { table.on_conflict() } else { String::new() };
        let (names, arrays) = (names.join(", "), arrays.join(", "));
        self.parts.push(format!("INSERT INTO {} ({names}) SELECT * FROM unnest({arrays}) {conflict}", table.name));
    }

    pub fn writing(writes: &'a [Write]) -> Self {
        let (mut puts, mut deletes) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for write in writes {
            match write {
                Write::Insert(name, row) => {
                    puts.entry((name.kind(), false)).or_default().push(table::values(name, row))
                }
                Write::Put(name, row) => puts.entry((name.kind(), true)).or_default().push(table::values(name, row)),
                Write::Delete(name) => deletes.entry(name.kind()).or_default().push(table::id(name)),
            }
        }
        let mut statement = Self::default();
        puts.into_iter().for_each(|((kind, may_exist), rows)| statement.insert(kind, rows, may_exist));
        for (kind, ids) in deletes {
            let ids = statement.array("id", ids);
            statement.parts.push(format!("DELETE FROM {} WHERE id = ANY({ids})", Table::of(kind).name));
        }
        statement
    }

    pub async fn write(&self, client: &Client) -> Result<(), Failure> {
        let parts: Vec<_> =
            self.parts.iter().enumerate().map(|(number, part)| format!("w{number} AS ({part})")).collect();
        if !parts.is_empty() {
            self.query(client, &format!("WITH {} SELECT", parts.join(", "))).await?;
        }
        Ok(())
    }

    async fn query(&self, client: &Client, sql: &str) -> Result<Vec<tokio_postgres::Row>, Failure> {
        let parameters: Vec<_> = self.arrays.iter().map(|(values, kind)| (values as _, kind.clone())).collect();
        Ok(client.query_typed(sql, &parameters).await?)
    }
}

pub(super) async fn load(client: &Client, names: &[Name]) -> Result<Vec<Option<Row>>, Failure> {
    let mut by_kind = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
    for (name, place) in names.iter().zip(0..) {
        let (ids, places) = by_kind.entry(name.kind()).or_default();
        ids.push(table::id(name));
        places.push(Value::Int(place));
    }
    let mut statement = Statement::default();
    for (kind, (ids, places)) in by_kind {
        let (ids, places) = (statement.array("id", ids), statement.array("place", places));
        // As a subquery, each row is one look into the index, whatever the statistics say.
        let doc = format!("SELECT {} FROM {} WHERE id = wanted.id", doc_bytes(kind), Table::of(kind).name);
        statement.parts.push(format!("SELECT place, ({doc}) FROM unnest({ids}, {places}) wanted (id, place)"));
    }
    let mut rows = vec![None; names.len()];
    if !names.is_empty() {
        for found in statement.query(client, &statement.parts.join(" UNION ALL ")).await? {
            let place = found.try_get::<_, i64>(0)? as usize;
            rows[place] = found.try_get::<_, Option<&[u8]>>(1)?.map(|doc| table::decode(names[place].kind(), doc));
        }
    }
    Ok(rows)
}

pub(super) fn doc_bytes(kind: Kind) -> &'static str {
    if kind == Kind::Chunk { "doc" } else { "convert_to(doc, 'UTF8')" }
}

impl Value<'_> {
    pub(super) fn postgres_type(&self) -> Type {
        match self {
            Self::Int(_) => Type::INT8,
            Self::Blob(_) => Type::BYTEA,
            Self::Text(_) | Self::Null => Type::TEXT,
        }
    }
}

impl ToSql for Value<'_> {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Int(int) => int.to_sql_checked(kind, out),
            Self::Text(text) => text.to_sql_checked(kind, out),
            Self::Blob(bytes) => bytes.to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}
