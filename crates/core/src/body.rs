//! Bodies live in the store as numbered chunks, so that none is ever held whole in memory.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    Command, Period, Stop, Txn,
    due::{self, Due, Task},
    id::BodyId,
    row::Name,
};

/// Every chunk but the last has this size. Part of the storage format.
pub const CHUNK_BYTES: usize = 256 * 1024;

/// How long chunks wait for the command that attaches them, in case their writer died.
const UNATTACHED: Period = Period::hours(24);

/// How many chunks one command deletes, so that a huge body does not hold up a batch.
const DISCARDED_AT_ONCE: u32 = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chunk(pub Bytes);

/// A stored body.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Body {
    pub id: BodyId,
    pub bytes: u64,
}

impl Body {
    pub fn chunks(self) -> u32 {
        self.bytes.div_ceil(CHUNK_BYTES as u64) as u32
    }

    pub(crate) fn discard(self, tx: &mut Txn) {
        if self.chunks() > DISCARDED_AT_ONCE {
            due::schedule(tx, Task::Discard(self.id, self.chunks()), tx.now());
        } else {
            (0..self.chunks()).for_each(|number| tx.delete(Name::Chunk((self.id, number))));
        }
    }
}

/// A body on its way into the store. [`PutChunks`] has written all but its last chunk, which goes in with the command
/// that refers to it: a small body costs no commit of its own.
#[derive(Clone, Debug)]
pub struct Staged {
    pub body: Body,
    pub last_chunk: Bytes,
}

impl Staged {
    pub(crate) fn attach(&self, tx: &mut Txn) -> Body {
        if let Some(last) = self.body.chunks().checked_sub(1) {
            tx.put((self.body.id, last), Chunk(self.last_chunk.clone()));
        }
        if self.body.chunks() > 1 {
            due::cancel(tx, Task::Discard(self.body.id, self.body.chunks() - 1));
        }
        self.body
    }
}

/// Writes the next few of the leading chunks of a large body.
pub struct PutChunks {
    pub body: BodyId,
    pub first: u32,
    pub chunks: Vec<Bytes>,
}

impl Command for PutChunks {
    type Output = ();

    fn names(&self, _: &mut Vec<Name>) {}

    fn decide(&self, tx: &mut Txn) -> Result<(), Stop> {
        for (bytes, number) in self.chunks.iter().zip(self.first..) {
            tx.put((self.body, number), Chunk(bytes.clone()));
        }
        due::cancel(tx, Task::Discard(self.body, self.first));
        due::schedule(tx, Task::Discard(self.body, self.first + self.chunks.len() as u32), tx.now() + UNATTACHED);
        Ok(())
    }
}

/// Carries out one step of [`Task::Discard`]: deletes the last few chunks, and leaves a task for the rest.
pub struct DiscardChunks {
    pub body: BodyId,
    pub remaining: u32,
}

impl Command for DiscardChunks {
    type Output = ();

    fn names(&self, names: &mut Vec<Name>) {
        names.push(Name::Due(Task::Discard(self.body, self.remaining)));
    }

    fn decide(&self, tx: &mut Txn) -> Result<(), Stop> {
        let task = Task::Discard(self.body, self.remaining);
        // Without its task, the body has been attached after all.
        if tx.get::<Due>(task.clone())?.is_some() {
            let left = self.remaining.saturating_sub(DISCARDED_AT_ONCE);
            (left..self.remaining).for_each(|number| tx.delete(Name::Chunk((self.body, number))));
            due::cancel(tx, task);
            if left > 0 {
                due::schedule(tx, Task::Discard(self.body, left), tx.now());
            }
        }
        Ok(())
    }
}
