//! Things to do at a time. One table holds them all, and one loop claims them.

use serde::{Deserialize, Serialize};

use crate::{
    Command, Period, Stop, Time, Txn,
    id::{BodyId, CallId},
    row::Name,
};

/// How long a claimed task stays out of sight. If its node dies, it falls due again after this.
const CLAIM: Period = Period::minutes(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    /// The call's `retain` has run out.
    Erase(CallId),
    /// Nothing refers to this body, which has this many chunks.
    Discard(BodyId, u32),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Due {
    pub task: Task,
    pub at: Time,
}

pub(crate) fn schedule(tx: &mut Txn, task: Task, at: Time) {
    tx.put(task, Due { task, at });
}

pub(crate) fn cancel(tx: &mut Txn, task: Task) {
    tx.delete(Name::Due(task));
}

/// Takes a task that has fallen due. Of all the nodes that try, one is told `true`.
pub struct Claim(pub Task);

impl Command for Claim {
    type Output = bool;

    fn names(&self, names: &mut Vec<Name>) {
        names.push(Name::Due(self.0));
    }

    fn decide(&self, tx: &mut Txn) -> Result<bool, Stop> {
        let is_due = tx.get::<Due>(self.0)?.is_some_and(|due| due.at <= tx.now());
        if is_due {
            schedule(tx, self.0, tx.now() + CLAIM);
        }
        Ok(is_due)
    }
}
