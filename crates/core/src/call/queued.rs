//! Async calls wait in `preparing` until atmost sends them. They are unsent, so they are always safe to resume.

use super::{Act, Call, State, lifecycle, load};
use crate::{
    Command, Period, Refusal, Stop, Txn,
    due::{self, Due, Task},
    id::CallId,
    row::Name,
};

const WHILE_UNAVAILABLE: Period = Period::seconds(1);
/// Doubt is mostly ended by a person, who takes longer.
const WHILE_BLOCKED: Period = Period::seconds(15);

pub(super) fn is_queued(call: &Call) -> bool {
    call.state == State::Preparing && call.is_queued
}

/// Keeps a call's place in the queue in step with the state that it has just entered.
pub(super) fn follow(tx: &mut Txn, call: &mut Call) {
    let task = || Task::Send(call.scope.upstream.clone(), call.id);
    if is_queued(call) {
        due::schedule(tx, task(), tx.now());
    } else if call.is_queued {
        due::cancel(tx, task());
    }
    call.is_queued &= matches!(call.state, State::AwaitingApproval | State::Preparing);
}

/// Ends a turn of a queued call. If it could not be sent, it waits while the cause may pass, and fails if not.
pub struct Defer {
    pub call: CallId,
    pub why: Option<Refusal>,
}

impl Command for Defer {
    type Output = ();

    fn names(&self, names: &mut Vec<Name>) {
        names.push(Name::Call(self.call));
    }

    fn decide(&self, tx: &mut Txn) -> Result<(), Stop> {
        let mut call = Call::clone(&*load(tx, self.call)?);
        let task = Task::Send(call.scope.upstream.clone(), call.id);
        match &self.why {
            _ if !is_queued(&call) => {
                if tx.get::<Due>(task.clone())?.is_some() {
                    due::cancel(tx, task);
                }
            }
            Some(Refusal::Blocked(_)) => due::schedule(tx, task, tx.now() + WHILE_BLOCKED),
            Some(why) if !why.is_passing() => {
                call.record(tx.now(), Act::NotSent, None, &why.as_reason());
                lifecycle::enter(tx, call, State::Failed)?;
            }
            _ => due::schedule(tx, task, tx.now() + WHILE_UNAVAILABLE),
        }
        Ok(())
    }
}
