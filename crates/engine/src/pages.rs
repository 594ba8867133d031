use std::sync::Arc;

use atmost_core::{call::Call, id::CallId};

use crate::{
    Engine, Error,
    store::{CallFilter, Query},
};

/// Small enough that a command for each fits in one batch beside other work.
const PAGE: u32 = 500;

pub struct CallPages {
    pub(crate) engine: Engine,
    pub(crate) filter: CallFilter,
    pub(crate) after: Option<CallId>,
    pub(crate) ended: bool,
}

impl CallPages {
    pub async fn next(&mut self) -> Result<Option<Vec<Arc<Call>>>, Error> {
        if self.ended {
            return Ok(None);
        }
        let query = Query::Calls { filter: self.filter.clone(), after: self.after, limit: PAGE };
        let calls = self.engine.list::<Call>(query).await?;
        (self.after, self.ended) = (calls.last().map(|call| call.id), calls.len() < PAGE as usize);
        Ok(Some(calls))
    }
}
