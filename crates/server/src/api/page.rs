//! Lists come a page at a time.

use std::{fmt::Display, sync::Arc};

use atmost_core::Refusal;
use serde::Serialize;
use utoipa::ToSchema;

const DEFAULT_LIMIT: u32 = 100;
const MAX_LIMIT: u32 = 1000;

#[derive(Serialize, ToSchema)]
pub struct Page<T> {
    data: Vec<T>,
    /// Pass it as `after` for the next page. Null on the last.
    next: Option<String>,
}

impl<T> Page<T> {
    pub fn whole(data: Vec<T>) -> Self {
        Self { data, next: None }
    }
}

#[derive(Clone, Copy)]
pub struct Limit(u32);

impl Limit {
    pub fn new(asked: Option<u32>) -> Result<Self, Refusal> {
        let limit = Some(asked.unwrap_or(DEFAULT_LIMIT)).filter(|limit| (1..=MAX_LIMIT).contains(limit));
        limit.map(Self).ok_or_else(|| Refusal::Invalid(format!("limit must be from 1 to {MAX_LIMIT}")))
    }

    /// One more than a page, to learn whether there is a next.
    pub fn to_fetch(self) -> u32 {
        self.0 + 1
    }

    pub fn page<R, T, C: Display>(self, rows: &[Arc<R>], cursor: impl Fn(&R) -> C, view: impl Fn(&R) -> T) -> Page<T> {
        let (shown, rest) = rows.split_at(rows.len().min(self.0 as usize));
        let next = shown.last().filter(|_| !rest.is_empty()).map(|last| cursor(last).to_string());
        Page { data: shown.iter().map(|row| view(row)).collect(), next }
    }
}
