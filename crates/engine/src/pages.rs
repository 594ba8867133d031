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
}

impl CallPages {
    pub async fn next(&mut self) -> Result<Option<Vec<Arc<Call>>>, Error> {
        let query = Query::Calls { filter: self.filter.clone(), after: self.after, limit: PAGE };
        let calls = self.engine.list::<Call>(query).await?;
        // A short page is not the last if a damaged row was left out of it.
        let Some(last) = calls.last() else { return Ok(None) };
        self.after = Some(last.id);
        Ok(Some(calls))
    }
}
