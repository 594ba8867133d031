//! The one place where a call changes state.

use std::sync::Arc;

use serde_json::json;

use super::{Call, State, billing, identity};
use crate::{
    Stop, Txn,
    due::{self, Task},
    event::{self, EventType},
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
    billing::follow(tx, &mut call)?;
    if state == Ambiguous {
        announce(tx, &call, EventType::CallAmbiguous);
    }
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

/// Raises an event about a call. It holds ids and names, never a body, since events are not erased.
pub(super) fn announce(tx: &mut Txn, call: &Call, kind: EventType) {
    let data = json!({
        "call": call.id.to_string(),
        "state": call.state,
        "upstream": call.scope.upstream,
        "key": call.key,
        "subject": call.subject,
        "account": call.scope.account,
        "generation": call.generation,
        "attempt": call.last_attempt_number(),
        "flags": call.flags,
    });
    event::raise(tx, kind, Some(&call.scope.tenant), data);
}

fn is_blocking(call: &Call) -> bool {
    call.state == State::Ambiguous && !call.terms.allows_twins
}
