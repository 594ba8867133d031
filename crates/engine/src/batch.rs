//! The writer's loop.

use std::{sync::Arc, time::Duration};

use atmost_core::{Txn, txn::Context};
use tokio::sync::mpsc;

use crate::{Clock, Error, job::Job, store::Writer};

const MAX_BATCH: usize = 1024;
const QUIET: Duration = Duration::from_secs(1);

type Jobs = Vec<Box<dyn Job>>;

pub(crate) async fn write_all(
    mut writer: Box<dyn Writer>,
    mut queue: mpsc::Receiver<Box<dyn Job>>,
    clock: Clock,
    context: Arc<Context>,
) {
    let mut jobs = Jobs::new();
    loop {
        while jobs.is_empty() {
            match tokio::time::timeout(QUIET, queue.recv_many(&mut jobs, MAX_BATCH)).await {
                Ok(0) => return,
                Ok(_) => {}
                Err(_) => writer.tidy(),
            }
        }
        while jobs.len() < MAX_BATCH
            && let Ok(job) = queue.try_recv()
        {
            jobs.push(job);
        }
        jobs = write_batch(&mut *writer, jobs, &clock, &context).await;
    }
}

/// Returns the jobs that need more rows. They go in the next batch, so a store still takes all its locks at once.
async fn write_batch(writer: &mut dyn Writer, mut jobs: Jobs, clock: &Clock, context: &Arc<Context>) -> Jobs {
    let mut names = Vec::with_capacity(jobs.len() * 4);
    jobs.iter().for_each(|job| job.names(&mut names));
    names.sort_unstable();
    names.dedup();
    let mut undecided = Jobs::new();
    let committed = match writer.begin(&names).await {
        Ok(rows) => {
            let mut tx = Txn::new(clock(), context.clone(), names.into_iter().zip(rows));
            undecided.extend(jobs.extract_if(.., |job| !job.decide(&mut tx)));
            writer.commit(tx.into_writes()).await.map_err(|error| Error::Unconfirmed(error.to_string()))
        }
        Err(error) => Err(error.into()),
    };
    if let Err(error) = &committed {
        tracing::error!(%error, commands = jobs.len(), "the store could not take a batch");
    }
    jobs.into_iter().for_each(|job| job.reply(committed.clone()));
    undecided
}
