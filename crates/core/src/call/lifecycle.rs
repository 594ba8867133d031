//! The one place where a call changes state.

use std::sync::Arc;

use super::{Call, State, identity};
use crate::{
    Stop, Txn,
    due::{self, Task},
};

/// Moves a call to a state, stores it, and brings along whatever depends on its state.
pub(super) fn enter(tx: &mut Txn, mut call: Call, state: State) -> Result<Arc<Call>, Stop> {
    use State::*;
    let was_blocking = is_blocking(&call);
    call.state = state;
    let (is_settled, awaits_retry) = match state {
        Preparing | Ambiguous => (false, true),
        Submitting => (false, false),
        Completed => (true, false),
        Failed | Lost => (true, true),
    };
    call.settled_at = is_settled.then(|| tx.now());
    if is_blocking(&call) != was_blocking {
        identity::set_blocking(tx, &call, !was_blocking)?;
    }
    if awaits_retry {
        identity::set_unclaimed(tx, &call, true)?;
    }
    Ok(keep(tx, call))
}

/// Stores a call in the state that it is in. Any body that it has gained will be erased on time.
pub(super) fn keep(tx: &mut Txn, call: Call) -> Arc<Call> {
    if let Some(at) = call.erase_at() {
        due::schedule(tx, Task::Erase(call.id), at);
    }
    tx.put(call.id, call)
}

fn is_blocking(call: &Call) -> bool {
    call.state == State::Ambiguous && !call.terms.allows_twins
}
