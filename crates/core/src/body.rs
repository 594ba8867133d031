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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::World;

    const ID: BodyId = BodyId(7);

    struct Attach(Staged);

    impl Command for Attach {
        type Output = Body;

        fn names(&self, _: &mut Vec<Name>) {}

        fn decide(&self, tx: &mut Txn) -> Result<Body, Stop> {
            Ok(self.0.attach(tx))
        }
    }

    fn with_forty_chunks() -> World {
        let mut world = World::new();
        for (first, count) in [(0, 30), (30, 10)] {
            world.run(PutChunks { body: ID, first, chunks: vec![Bytes::new(); count] }).unwrap();
        }
        world
    }

    #[test]
    fn chunks_that_nothing_attached_are_discarded_a_few_at_a_time() {
        let mut world = with_forty_chunks();
        assert_eq!(world.get::<Due>(Task::Discard(ID, 40)).at, world.now + UNATTACHED);
        for (remaining, left) in [(40, 24), (24, 8), (8, 0)] {
            world.run(DiscardChunks { body: ID, remaining }).unwrap();
            assert_eq!((world.all::<Chunk>().len(), world.all::<Due>().len()), (left, left.min(1)));
        }
    }

    #[test]
    fn an_attached_body_is_safe_even_from_a_discard_under_way() {
        let mut world = with_forty_chunks();
        world
            .run(Attach(Staged { body: Body { id: ID, bytes: 40 * CHUNK_BYTES as u64 + 1 }, last_chunk: Bytes::new() }))
            .unwrap();
        world.run(DiscardChunks { body: ID, remaining: 40 }).unwrap();
        assert_eq!((world.all::<Chunk>().len(), world.all::<Due>().len()), (41, 0));
    }
}
