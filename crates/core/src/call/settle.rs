//! Records how an attempt ended.

use std::sync::Arc;

use super::{Act, Answer, Attempt, Call, Ending, Flag, Outcome, Scope, State, identity, lifecycle, load};
use crate::{
    Command, Period, Refusal, Stop, Text, Time, Txn,
    body::Staged,
    credit::Amount,
    event::EventType,
    id::{AttemptId, CallId, NodeId},
    pause,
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
    /// The provider marked it as its stored reply to an earlier request.
    pub is_replay: bool,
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

    /// Flags an answer to attempt `number` that contradicts a judgement, or that is not the first.
    pub(super) fn note_surprises(&mut self, number: u32) {
        let judges = |act| matches!(act, Act::Resolved(_) | Act::FoundAbsent);
        if self.decisions.iter().any(|decision| decision.attempt == number && judges(decision.act)) {
            self.flag(Flag::AnsweredAfterResolution);
        }
        // An idempotent provider answers every re-send, and runs only one.
        let this = self.attempts.iter().find(|attempt| attempt.number == number);
        let is_one_run = |other: &Attempt| {
            this.is_some_and(|this| this.reference == other.reference && (this.is_resend || other.is_resend))
        };
        let was_answered = |other: &Attempt| other.end.as_ref().is_some_and(|end| end.outcome == Outcome::Answered);
        if self.attempts.iter().any(|other| was_answered(other) && !is_one_run(other)) {
            self.flag(Flag::RanTwice);
        }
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
    /// The upstream's setting.
    pub pause_after: u32,
    /// Never changes, so it can name the call's account before the call is loaded.
    scope: Scope,
}

impl Command for Settle {
    type Output = Arc<Call>;

    fn names(&self, names: &mut Vec<Name>) {
        names.extend([Name::Call(self.call), Name::Pause(self.scope.upstream.clone())]);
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
        let Attempt { number, is_resend, .. } = call.attempts[index];
        // A refusal of a later attempt says nothing of an earlier one, unless the provider says it is that one's reply.
        let proves =
            if is_resend && end.outcome == Outcome::NotRun && !end.is_replay { Outcome::Unknown } else { end.outcome };
        let next = next_state(call.state, proves, index + 1 == call.attempts.len());
        let flags = call.flags.len();
        if end.outcome == Outcome::Answered {
            call.note_surprises(number);
        }
        if let (Some(State::Completed), Report::Response { received, .. }) = (next, &self.report) {
            call.take_answer(end.evidence.take(), received.cost);
        }
        let is_from_provider = matches!(self.report, Report::Silence(_) | Report::Response { .. });
        if is_from_provider && (!is_resend || end.outcome == Outcome::Answered) {
            pause::count(tx, &call.scope.upstream, end.outcome, self.pause_after)?;
        }
        call.abandoned |= presumed || self.abandoned;
        if self.abandoned {
            identity::set_unclaimed(tx, &call, true)?;
        }
        call.attempts[index].end = Some(end);
        match next {
            Some(state) => lifecycle::enter(tx, call, state),
            None => {
                if call.flags.len() > flags {
                    lifecycle::announce(tx, &call, EventType::CallCompleted);
                }
                Ok(lifecycle::keep(tx, call))
            }
        }
    }
}

impl Settle {
    pub fn new(call: &Call, attempt: AttemptId, report: Report) -> Self {
        Self { call: call.id, attempt, report, abandoned: false, pause_after: 0, scope: call.scope.clone() }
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
            is_replay: received.is_some_and(|received| received.is_replay),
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
        (AwaitingApproval | Denied | Preparing | Submitting | Failed | Ambiguous | Lost, Answered) => Some(Completed),
        (_, NotRun | Unknown) if !is_latest => None,
        (Submitting | Ambiguous, NotRun) => Some(Failed),
        (Submitting, Unknown) => Some(Ambiguous),
        (Ambiguous, Unknown) | (AwaitingApproval | Denied | Preparing | Failed | Lost, NotRun | Unknown) => None,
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
