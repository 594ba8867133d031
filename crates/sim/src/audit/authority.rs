//! Nothing is sent before its intent is on disk, or without the authority that it needed when that was committed.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Fact, Sending, Tick, Verdict};
use crate::operation::{APPROVAL_LASTS, TIMEOUT};

#[derive(Default)]
pub struct Authority {
    /// By attempt, until it is sent.
    intents: BTreeMap<i64, Intent>,
    given_up: BTreeSet<i64>,
    approvals: BTreeMap<i64, Vec<Approval>>,
    denied: BTreeMap<i64, Tick>,
    revoked: BTreeMap<i64, Tick>,
    awaits_resume: bool,
    /// By how much the clock has been put back in all, if it has ever jumped.
    clock_put_back: Option<Duration>,
}

struct Intent {
    tick: Tick,
    at: Duration,
    is_held: bool,
}

struct Approval {
    by: i64,
    asked: Tick,
    /// The latest that it can have been granted.
    ended_at: Option<Duration>,
}

impl Authority {
    pub fn observe(&mut self, tick: Tick, at: Duration, fact: &Fact) -> Verdict {
        match *fact {
            Fact::Sent(sending) => self.check(sending, at)?,
            Fact::IntentStored { attempt, is_held } => {
                self.intents.entry(attempt).or_insert(Intent { tick, at, is_held });
            }
            Fact::GivenUp { attempt } => _ = self.given_up.insert(attempt),
            Fact::Approving { call, by } => {
                self.approvals.entry(call).or_default().push(Approval { by, asked: tick, ended_at: None });
            }
            Fact::ApprovalEnded { call, is_refused } => {
                let approvals = self.approvals.entry(call).or_default();
                let accepted = approvals.pop().filter(|_| !is_refused);
                approvals.extend(accepted.map(|approval| Approval { ended_at: Some(at), ..approval }));
            }
            Fact::Denied { call } => _ = self.denied.entry(call).or_insert(tick),
            Fact::Revoked { key } => _ = self.revoked.entry(key).or_insert(tick),
            Fact::ClockJumped { millis } => {
                *self.clock_put_back.get_or_insert_default() += Duration::from_millis(millis.min(0).unsigned_abs());
            }
            Fact::Restored { backup } => {
                self.denied.retain(|_, tick| *tick <= backup);
                self.revoked.retain(|_, tick| *tick <= backup);
                self.awaits_resume = true;
            }
            Fact::Resuming => self.awaits_resume = false,
            _ => {}
        }
        Ok(())
    }

    fn check(&mut self, Sending { operation, call, attempt, key }: Sending, now: Duration) -> Verdict {
        let sent = |how: &str| format!("attempt {attempt} of operation {} was sent {how}", operation.number);
        let intent = self.intents.remove(&attempt).ok_or_else(|| sent("with no unused intent on disk"))?;
        let came_first = |ticks: &BTreeMap<i64, Tick>, id| ticks.get(&id).is_some_and(|tick| *tick < intent.tick);
        // Authority is checked when the intent is decided, and the permit then lasts for the timeout.
        let lasts = APPROVAL_LASTS + TIMEOUT + self.clock_put_back.unwrap_or_default();
        let covers = |approval: &Approval| {
            approval.asked < intent.tick
                && !came_first(&self.revoked, approval.by)
                && approval.ended_at.is_none_or(|granted| now <= granted + lasts)
        };
        let is_approved = self.approvals.get(&call).is_some_and(|approvals| approvals.iter().any(covers));
        let breaches = [
            (now > intent.at + TIMEOUT, "after its deadline"),
            // A clock that jumps can make a live node look dead.
            (self.given_up.contains(&attempt) && self.clock_put_back.is_none(), "after others had given it up"),
            (came_first(&self.revoked, key), "on a revoked key"),
            (came_first(&self.denied, call), "though it was denied"),
            (operation.needs_approval && !is_approved, "without a current approval"),
            (operation.account.is_some() && !intent.is_held, "with no credit held"),
            (self.awaits_resume, "by a restored store that nobody had resumed"),
        ];
        breaches.iter().find(|(is_breached, _)| *is_breached).map_or(Ok(()), |(_, how)| Err(sent(how)))
    }
}
