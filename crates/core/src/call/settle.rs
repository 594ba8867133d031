//! Records how an attempt ended.

use std::sync::Arc;

use super::{Act, Answer, Call, Ending, Flag, Outcome, Scope, State, identity, lifecycle, load};
use crate::{
    Command, Period, Refusal, Stop, Text, Time, Txn,
    body::Staged,
    credit::Amount,
    event::EventType,
    id::{AttemptId, CallId, NodeId},
    row::Name,
};

/// A sender enforces its own deadline. This is how long it has to report before others stop waiting.
const REPORTING_TIME: Period = Period::seconds(30);

/// A response, whole or in part, on its way into the store.
#[derive(Clone, Debug)]
pub struct Received {
    pub status: u16,
    pub headers: Vec<(Text, Text)>,
    pub body: Staged,
    pub provider_request_id: Option<Text>,
    /// What a [`Meter`](crate::price::Meter) made of it, for a priced call.
    pub cost: Option<Amount>,
}

impl Received {
    pub(super) fn attach(&self, tx: &mut Txn) -> Answer {
        Answer { status: self.status, headers: self.headers.clone(), body: Some(self.body.attach(tx)) }
    }
}

impl Call {
    pub(super) fn take_answer(&mut self, answer: Option<Answer>, cost: Option<Amount>) {
        self.answer = answer;
        self.bill.iter_mut().for_each(|bill| bill.metered = cost);
    }
}

#[derive(Clone, Debug)]
pub enum Report {
    /// The request was never written.
    Unsent(Text),
    /// It was written, or may have been, and no response began.
    Silence(Text),
    Response {
        outcome: Outcome,
        detail: Text,
        received: Received,
    },
    /// The sender itself has gone silent. Made by others, on its behalf.
    Presumed(Text),
}

#[derive(Clone, Debug)]
pub struct Settle {
    pub call: CallId,
    pub attempt: AttemptId,
    pub report: Report,
    /// No caller is left to take the outcome.
    pub abandoned: bool,
    /// Never changes, so it can name the call's account before the call is loaded.
    scope: Scope,
}

impl Command for Settle {
    type Output = Arc<Call>;

    fn names(&self, names: &mut Vec<Name>) {
        names.push(Name::Call(self.call));
        names.extend(self.scope.hold_names(self.call));
    }

    fn decide(&self, tx: &mut Txn) -> Result<Arc<Call>, Stop> {
        let stored = load(tx, self.call)?;
        let index = stored.attempts.iter().rposition(|attempt| attempt.id == self.attempt);
        let index = index.ok_or_else(|| Refusal::not_found("attempt", self.attempt))?;
        let presumed = matches!(self.report, Report::Presumed(_));
        if stored.attempts[index].end.as_ref().is_some_and(|end| presumed || !end.presumed) {
            return Ok(stored);
        }
        let mut call = Arc::unwrap_or_clone(stored);
        let mut end = self.ending(tx);
        let next = next_state(call.state, end.outcome, index + 1 == call.attempts.len());
        let is_late_answer = end.outcome == Outcome::Answered && call.attempts[index].end.is_some();
        if end.outcome == Outcome::Answered {
            note_surprises(&mut call, index);
        }
        if let (Some(State::Completed), Report::Response { received, .. }) = (next, &self.report) {
            call.take_answer(end.evidence.take(), received.cost);
        }
        call.abandoned |= presumed || self.abandoned;
        if self.abandoned {
            identity::set_unclaimed(tx, &call, true)?;
        }
        call.attempts[index].end = Some(end);
        let call = match next {
            Some(state) => lifecycle::enter(tx, call, state)?,
            None => lifecycle::keep(tx, call),
        };
        if is_late_answer || call.flags.contains(&Flag::RanTwice) {
            lifecycle::announce(tx, &call, EventType::CallCompleted);
        }
        Ok(call)
    }
}

impl Settle {
    pub fn new(call: &Call, attempt: AttemptId, report: Report) -> Self {
        Self { call: call.id, attempt, report, abandoned: false, scope: call.scope.clone() }
    }

    fn ending(&self, tx: &mut Txn) -> Ending {
        let (outcome, detail, received) = match &self.report {
            Report::Unsent(detail) => (Outcome::NotRun, detail, None),
            Report::Silence(detail) | Report::Presumed(detail) => (Outcome::Unknown, detail, None),
            Report::Response { outcome, detail, received } => (*outcome, detail, Some(received)),
        };
        Ending {
            at: tx.now(),
            outcome,
            presumed: matches!(self.report, Report::Presumed(_)),
            detail: detail.clone(),
            status: received.map(|received| received.status),
            provider_request_id: received.and_then(|received| received.provider_request_id.clone()),
            evidence: received.map(|received| received.attach(tx)),
        }
    }
}

/// The state that an attempt's outcome leads to, or `None` where it only adds to the record.
pub(super) fn next_state(state: State, outcome: Outcome, is_latest: bool) -> Option<State> {
    use {Outcome::*, State::*};
    match (state, outcome) {
        (Completed, _) => None,
        // An answer is evidence however late it comes, so it overrules whatever was decided meanwhile.
        (Preparing | Submitting | Failed | Ambiguous | Lost, Answered) => Some(Completed),
        (_, NotRun | Unknown) if !is_latest => None,
        (Submitting | Ambiguous, NotRun) => Some(Failed),
        (Submitting, Unknown) => Some(Ambiguous),
        (Ambiguous, Unknown) | (Preparing | Failed | Lost, NotRun | Unknown) => None,
    }
}

fn note_surprises(call: &mut Call, index: usize) {
    let number = call.attempts[index].number;
    if call.decisions.iter().any(|decision| decision.attempt == number && matches!(decision.act, Act::Resolved(_))) {
        call.flag(Flag::AnsweredAfterResolution);
    }
    if call.attempts.iter().flat_map(|attempt| &attempt.end).any(|end| end.outcome == Outcome::Answered) {
        call.flag(Flag::RanTwice);
    }
}

/// Ends an attempt that nobody is left to report on. Silence permits no new attempt: the call turns ambiguous.
pub fn orphaned(call: &Call, now: Time, is_alive: impl Fn(NodeId) -> bool) -> Option<Settle> {
    let attempt = call.attempts.last().filter(|attempt| attempt.end.is_none())?;
    let detail = if !is_alive(attempt.node) {
        "atmost stopped while the request was, or was about to be, at the provider"
    } else if attempt.deadline + REPORTING_TIME < now {
        "the attempt passed its deadline and its sender has not reported"
    } else {
        return None;
    };
    Some(Settle::new(call, attempt.id, Report::Presumed(detail.into())))
}
