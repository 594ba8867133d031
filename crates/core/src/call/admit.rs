//! Decides what a request gets: an earlier answer, a wait, a refusal, or the one attempt that may be sent.

use std::sync::Arc;

use super::{
    Attempt, Bill, Call, Doubt, Naming, Outcome, Report, Scope, Settle, State, Summary, Terms,
    identity::{self, Found},
    lifecycle,
};
use crate::{
    Command, Refusal, Stop, Text, Txn,
    digest::Fingerprint,
    id::{AttemptId, CallId, KeyId, NodeId},
    key::{self, Right},
    price::Quote,
    route::{DEFAULT_WINDOW, IdentityBy, Policy},
    row::Name,
};

/// A request, reduced to what the rules need.
pub struct Request {
    pub caller: KeyId,
    pub scope: Scope,
    pub key: Option<Text>,
    pub subject: Option<Text>,
    pub naming: Naming,
    pub fingerprint: Fingerprint,
    pub summary: Summary,
    pub policy: Arc<Policy>,
    pub quote: Option<Quote>,
}

/// Someone who is ready to send at once.
#[derive(Clone, Copy)]
pub struct Sender {
    pub node: NodeId,
    pub attempt: AttemptId,
}

pub struct Admit {
    pub request: Arc<Request>,
    /// Without a sender no attempt begins: the reply only says that one could.
    pub sender: Option<Sender>,
}

/// An attempt that has been decided on. The engine turns it into a permit once it is on disk.
#[derive(Debug)]
pub struct Intent(pub(super) Arc<Call>);

impl Intent {
    pub fn into_call(self) -> Arc<Call> {
        self.0
    }
}

#[derive(Debug)]
pub enum Admission<P = Intent> {
    Send(P),
    /// Ask again with a sender.
    Sendable,
    /// An attempt is under way, or has ended in a way that stands.
    Existing(Arc<Call>),
}

impl Command for Admit {
    type Output = Admission;

    fn names(&self, names: &mut Vec<Name>) {
        let Request { caller, scope, naming, fingerprint, .. } = &*self.request;
        names.extend([Name::Key(*caller), Name::Doubt(scope.doubt(*fingerprint)), Name::Identity(naming.identity())]);
        names.extend(scope.account_id().filter(|_| self.sender.is_some()).map(Name::Account));
    }

    fn decide(&self, tx: &mut Txn) -> Result<Admission, Stop> {
        let request = &*self.request;
        key::authorise(tx, request.caller, Right::MakeCalls)?;
        let found = identity::find(tx, request.naming, request.fingerprint)?;
        if let Found::Repeats(call) = &found {
            match call.state {
                State::Preparing | State::Failed => {}
                State::Ambiguous | State::Lost => return Ok(Admission::Existing(call.clone())),
                State::Submitting | State::Completed => {
                    identity::set_unclaimed(tx, call, false)?;
                    return Ok(Admission::Existing(call.clone()));
                }
            }
        }
        let doubt = tx.get::<Doubt>(request.scope.doubt(request.fingerprint))?;
        if let Some(twin) = doubt.and_then(|doubt| doubt.calls.first().copied()) {
            return Err(Refusal::Blocked(twin).into());
        }
        let Some(sender) = self.sender else { return Ok(Admission::Sendable) };
        let mut call = match found {
            Found::Repeats(call) => {
                identity::set_unclaimed(tx, &call, false)?;
                Call { terms: request.terms(), abandoned: false, ..Arc::unwrap_or_clone(call) }
            }
            Found::New { ordinal } => {
                let call = request.new_call(tx, ordinal);
                identity::point_at(tx, &call)?;
                call
            }
        };
        call.bill = request.quote.clone().map(Bill::new);
        let number = call.last_attempt_number() + 1;
        forget_repeated_refusal(tx, &mut call);
        call.attempts.push(Attempt {
            id: sender.attempt,
            number,
            caller: request.caller,
            node: sender.node,
            reference: call.reference(),
            started_at: tx.now(),
            deadline: tx.now() + request.policy.timeout,
            end: None,
        });
        Ok(Admission::Send(Intent(lifecycle::enter(tx, call, State::Submitting)?)))
    }
}

/// A client that retries a 429 all night must not make each retry dearer than the last. Past this many attempts, one
/// that provably did not run gives its place to the next, and only the gap in the numbers shows it.
fn forget_repeated_refusal(tx: &mut Txn, call: &mut Call) {
    const KEPT_IN_FULL: usize = 20;
    let is_judged = call.decisions.last().is_some_and(|decision| decision.attempt == call.last_attempt_number());
    if call.attempts.len() > KEPT_IN_FULL && !is_judged {
        let refused = call.attempts.pop_if(|last| last.end.as_ref().is_some_and(|end| end.outcome == Outcome::NotRun));
        refused.and_then(|attempt| attempt.end?.evidence?.body).inspect(|body| body.discard(tx));
    }
}

/// Records an attempt that could not even connect. It begins and fails in one commit, so no crash can put it in doubt.
pub struct AdmitUnreachable {
    pub admit: Admit,
    pub why: Text,
}

impl Command for AdmitUnreachable {
    type Output = Arc<Call>;

    fn names(&self, names: &mut Vec<Name>) {
        self.admit.names(names);
    }

    fn decide(&self, tx: &mut Txn) -> Result<Arc<Call>, Stop> {
        match (self.admit.decide(tx)?, self.admit.sender) {
            (Admission::Send(Intent(call)), Some(Sender { attempt, .. })) => {
                Settle::new(&call, attempt, Report::Unsent(self.why.clone())).decide(tx)
            }
            (Admission::Existing(call), _) => Ok(call),
            (Admission::Send(_) | Admission::Sendable, _) => Err(Refusal::not_sent(&self.why).into()),
        }
    }
}

impl Request {
    fn terms(&self) -> Terms {
        let Policy { identity, retain, block_twins, release_in_doubt, .. } = &*self.policy;
        let inferred = matches!(self.naming, Naming::Inferred { .. });
        let window = match identity.by {
            // The window bounds the guess. A key needs none, and must not expire with it.
            IdentityBy::Inferred => inferred.then(|| identity.window.unwrap_or(DEFAULT_WINDOW)),
            _ => identity.window,
        };
        Terms { window, retain: *retain, inferred, allows_twins: !block_twins, releases_in_doubt: *release_in_doubt }
    }

    fn new_call(&self, tx: &mut Txn, ordinal: u32) -> Call {
        let id: CallId = tx.new_id();
        tx.reserve(Name::Call(id));
        Call {
            key: self.key.clone(),
            subject: self.subject.clone(),
            ordinal,
            terms: self.terms(),
            summary: self.summary.clone(),
            ..Call::new(id, self.scope.clone(), self.naming.identity(), self.fingerprint, tx.now())
        }
    }
}
