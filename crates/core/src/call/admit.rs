//! Decides what a request gets: an earlier answer, a wait, a refusal, or the one attempt that may be sent.

use std::sync::Arc;

use super::{
    Attempt, Call, Doubt, Naming, Report, Scope, Settle, State, Summary, Terms,
    identity::{self, Found},
    lifecycle,
};
use crate::{
    Command, Refusal, Stop, Text, Txn,
    digest::Fingerprint,
    id::{AttemptId, CallId, KeyId, NodeId},
    key::{self, Right},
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
        call.attempts.push(Attempt {
            id: sender.attempt,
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
                Settle { call: call.id, attempt, report: Report::Unsent(self.why.clone()) }.decide(tx)
            }
            (Admission::Existing(call), _) => Ok(call),
            (Admission::Send(_) | Admission::Sendable, _) => Err(Refusal::not_sent(&self.why).into()),
        }
    }
}

impl Request {
    fn terms(&self) -> Terms {
        let Policy { identity, retain, block_twins, .. } = &*self.policy;
        let inferred = matches!(self.naming, Naming::Inferred { .. });
        let window = match identity.by {
            // The window bounds the guess. A key needs none, and must not expire with it.
            IdentityBy::Inferred => inferred.then(|| identity.window.unwrap_or(DEFAULT_WINDOW)),
            _ => identity.window,
        };
        Terms { window, retain: *retain, inferred, allows_twins: !block_twins }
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
