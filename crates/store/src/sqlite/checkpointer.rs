//! Copies the WAL into the database on a thread of its own, so that commits seldom wait for that.

use std::{
    path::Path,
    sync::mpsc::{self, Receiver, SyncSender},
    thread::JoinHandle,
};

use atmost_engine::store::StoreError;
use rusqlite::Connection;

use super::{Failure, connect};

/// A page that is written many times within this many is copied once.
const START_AT_FRAMES: i64 = 16_384;

pub(super) struct Checkpointer {
    start: Option<SyncSender<()>>,
    ended: Receiver<()>,
    is_running: bool,
    thread: Option<JoinHandle<()>>,
}

impl Checkpointer {
    pub fn new(path: &Path) -> Result<Self, Failure> {
        let connection = connect(path)?;
        let ((start, started), (end, ended)) = (mpsc::sync_channel(1), mpsc::sync_channel(1));
        let thread = std::thread::Builder::new().name("atmost-checkpoint".into()).spawn(move || {
            for () in started {
                // The second pass takes what was committed during the first, and leaves the writer very little.
                for _ in 0..2 {
                    frames_left(&connection, "PASSIVE");
                }
                let _ = end.send(());
            }
        });
        let thread = thread.map_err(|error| StoreError(error.to_string()))?;
        Ok(Self { start: Some(start), ended, is_running: false, thread: Some(thread) })
    }

    /// The WAL starts again only if it has all been copied when a transaction begins, which a busy writer would never
    /// let happen. So the writer copies the last of it itself.
    pub fn after_commit(&mut self, writer: &Connection) {
        if !self.is_running {
            let is_due = frames_left(writer, "NOOP") >= START_AT_FRAMES;
            self.is_running = is_due && self.start.as_ref().is_some_and(|start| start.send(()).is_ok());
        } else if self.ended.try_recv().is_ok() {
            self.is_running = false;
            frames_left(writer, "PASSIVE");
        }
    }
}

impl Drop for Checkpointer {
    /// Its connection must close first, so that the writer's is the last, and removes the WAL.
    fn drop(&mut self) {
        self.start = None;
        self.thread.take().map(JoinHandle::join);
    }
}

/// Runs a checkpoint. One that fails loses nothing, since the WAL still has it all.
fn frames_left(connection: &Connection, mode: &str) -> i64 {
    let checkpoint = connection.prepare_cached(&format!("PRAGMA wal_checkpoint({mode})"));
    checkpoint.and_then(|mut it| it.query_one([], |row| Ok(row.get::<_, i64>(1)? - row.get::<_, i64>(2)?))).unwrap_or(0)
}
