//! What a response proves about whether the provider ran the call.

use super::Outcome;
use crate::{
    route::{Policy, RecoveryRule},
    stream::EventScanner,
};

/// How far the body of a response got.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arrival {
    Whole,
    /// The connection broke or the time ran out.
    Cut,
    /// A stream closed cleanly, but before the terminal event that its route names.
    Unfinished,
}

impl Arrival {
    /// `events` has followed the body, if it is an event stream. Its terminal event says more than HTTP's framing does.
    pub fn of(read_to_end: bool, mut events: Option<EventScanner>) -> Self {
        events.iter_mut().filter(|_| read_to_end).for_each(EventScanner::finish);
        match events.filter(EventScanner::expects_ending) {
            Some(events) if events.has_ended() && (read_to_end || events.is_ending_final()) => Self::Whole,
            _ if !read_to_end => Self::Cut,
            Some(_) => Self::Unfinished,
            None => Self::Whole,
        }
    }
}

pub fn classify(policy: &Policy, status: u16, body: Arrival) -> Outcome {
    match (body, status) {
        (Arrival::Cut | Arrival::Unfinished, _) => Outcome::Unknown,
        (Arrival::Whole, 200..=299 | 303) => Outcome::Answered,
        // These ask for the same request somewhere else, so it did not run here.
        (Arrival::Whole, 307 | 308) => Outcome::NotRun,
        // An idempotent provider says this while it is still running the same reference.
        (Arrival::Whole, 409) if matches!(policy.recovery, Some(RecoveryRule::Idempotent { .. })) => Outcome::Unknown,
        (Arrival::Whole, _) if policy.not_run.contains(&status) => Outcome::NotRun,
        (Arrival::Whole, _) => Outcome::Unknown,
    }
}
