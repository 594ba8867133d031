//! Claims tasks as they fall due, and carries them out.

use std::sync::Arc;

use atmost_core::{
    body::DiscardChunks,
    call::EraseExpired,
    due::{Claim, Due, Task},
};
use atmost_engine::{Error, store::Query};
use futures_util::future::try_join_all;

use crate::app::App;

const AT_ONCE: u32 = 256;

pub async fn run(app: Arc<App>) -> Result<(), Error> {
    loop {
        let due = app.engine.list::<Due>(Query::Due { by: app.engine.now(), limit: AT_ONCE }).await?;
        if due.is_empty() {
            return Ok(());
        }
        try_join_all(due.iter().map(|due| carry_out(&app, due.task))).await?;
    }
}

async fn carry_out(app: &App, task: Task) -> Result<(), Error> {
    if !app.engine.run(Claim(task)).await? {
        return Ok(());
    }
    match task {
        Task::Erase(call) => app.engine.run(EraseExpired(call)).await,
        Task::Discard(body, remaining) => app.engine.run(DiscardChunks { body, remaining }).await,
    }
}
