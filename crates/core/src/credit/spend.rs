//! Holds, the spends that they become, and restores.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{AccountId, Amount, Balance, Cause, Debtor, EntryKind, Move, Slice, book::Book};
use crate::{
    Period, Refusal, Stop, Text, Time, Txn,
    due::{self, Task},
    event::EventType,
    id::CallId,
    is_default,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum SpendId {
    Named(Text),
    Call(CallId),
}

impl SpendId {
    pub fn new(text: Text) -> Self {
        text.parse().ok().filter(|call: &CallId| call.to_string() == text).map_or(Self::Named(text), Self::Call)
    }
}

impl fmt::Display for SpendId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => name.fmt(f),
            Self::Call(call) => call.fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SpendState {
    /// For lack of credit. It sticks, so that a delayed repeat cannot succeed after its sender was told no.
    Refused(Balance),
    Held,
    Released,
    Expired,
    Spent(Amount),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spend {
    pub id: SpendId,
    /// What was asked for: to be held, or to be spent at once.
    pub amount: Amount,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_hold: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub expires: Option<(Period, Time)>,
    pub state: SpendState,
    /// Where its credit is from, oldest first.
    pub slices: Vec<Slice>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub restored: Amount,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Restore {
    pub id: Text,
    pub spend: SpendId,
    pub amount: Amount,
}

impl Spend {
    pub(super) fn new(id: SpendId, amount: Amount, is_hold: bool) -> Self {
        Self {
            id,
            amount,
            is_hold,
            expires: None,
            state: SpendState::Released,
            slices: Vec::new(),
            restored: Amount::ZERO,
        }
    }
}

impl Book<'_> {
    /// Holds or spends under a name that the user chose. Returns whether the name is new.
    pub(super) fn draw(&mut self, asked: Spend) -> Result<(Arc<Spend>, bool), Stop> {
        if let SpendId::Call(_) = asked.id {
            return Err(
                Refusal::Invalid("an id like a call's is kept for that call's charge; choose another".into()).into()
            );
        }
        if let Some(known) = self.find_spend(&asked.id)? {
            let terms = |spend: &Spend| (spend.amount, spend.is_hold, spend.expires.map(|(period, _)| period));
            let is_same = terms(&known) == terms(&asked);
            return if is_same {
                Ok((known, false))
            } else {
                Err(Refusal::id_reused("hold or spend", &asked.id).into())
            };
        }
        if let Some(balance) = self.short_of(asked.amount)? {
            self.announce(
                EventType::CreditRefused,
                json!({ "spend": asked.id.to_string(), "amount": asked.amount.to_string() }),
            );
            return Ok((self.keep_spend(Spend { state: SpendState::Refused(balance), ..asked }), true));
        }
        Ok((if asked.is_hold { self.hold(asked)? } else { self.capture(asked.amount, asked)? }, true))
    }

    /// The balance, if it does not allow `amount` to be drawn.
    fn short_of(&self, amount: Amount) -> Result<Option<Balance>, Refusal> {
        if self.account.closed {
            return Err(Refusal::WrongState(format!("account {:?} is closed; reopen it first", self.account.id.name)));
        }
        let balance = self.account.balance();
        let is_unknown = self.require_account().is_err();
        Ok((is_unknown || balance.available < amount || !balance.debt.is_zero()).then_some(balance))
    }

    /// A call's refusal does not stick: nothing was sent, and the same request may come again.
    fn require_for_call(&self, needed: Amount) -> Result<(), Refusal> {
        let refuse = |balance| Refusal::InsufficientCredit {
            account: self.account.id.name.clone(),
            balance,
            needed,
            sticks: false,
        };
        self.short_of(needed)?.map(refuse).map_or(Ok(()), Err)
    }

    fn hold(&mut self, mut hold: Spend) -> Result<Arc<Spend>, Stop> {
        hold.slices = self.take(hold.amount, |change, held| Move { held, ..change })?;
        hold.state = SpendState::Held;
        self.enter(EntryKind::Hold, Cause::spend(&hold.id), hold.amount);
        if let Some((_, at)) = hold.expires {
            due::schedule(self.tx, self.expiry(&hold, at), at);
        }
        Ok(self.keep_spend(hold))
    }

    fn expiry(&self, hold: &Spend, at: Time) -> Task {
        Task::Expire { account: self.account.id.clone(), hold: Some(hold.id.clone()), at }
    }

    /// Spends `cost`: from what is held, then from what is available, and the rest as debt.
    fn capture(&mut self, cost: Amount, mut spend: Spend) -> Result<Arc<Spend>, Stop> {
        let kind = if spend.state == SpendState::Held { EntryKind::Capture } else { EntryKind::Spend };
        let mut left = cost - self.unpin(&mut spend, cost)?;
        for slice in self.spend(left)? {
            left -= slice.1;
            spend.slices.push(slice);
        }
        self.owe(Debtor::Spend(spend.id.clone()), left);
        self.enter(kind, Cause::spend(&spend.id), cost);
        Ok(self.keep_spend(Spend { state: SpendState::Spent(cost), ..spend }))
    }

    fn release(&mut self, mut hold: Spend, state: SpendState) -> Result<Arc<Spend>, Stop> {
        self.unpin(&mut hold, Amount::ZERO)?;
        self.enter(EntryKind::Release, Cause::spend(&hold.id), hold.amount);
        Ok(self.keep_spend(Spend { state, ..hold }))
    }

    /// Ends a hold, spending up to `most` of it and freeing the rest. Returns what it spent.
    fn unpin(&mut self, hold: &mut Spend, most: Amount) -> Result<Amount, Stop> {
        let mut left = most;
        for Slice(order, amount) in &mut hold.slices {
            let spent = left.min(*amount);
            self.apply(Move { held: -*amount, spent, ..Move::on(order) })?;
            (left, *amount) = (left - spent, spent);
        }
        hold.slices.retain(|slice| !slice.1.is_zero());
        if let Some((_, at)) = hold.expires {
            due::cancel(self.tx, self.expiry(hold, at));
        }
        Ok(most - left)
    }

    /// A hold that the user placed, released first if its time has come. A call's hold follows the call alone.
    pub(super) fn users_hold(&mut self, id: &SpendId) -> Result<Arc<Spend>, Stop> {
        let hold = self.find_spend(id)?.filter(|hold| hold.is_hold && matches!(id, SpendId::Named(_)));
        let hold = hold.ok_or_else(|| Refusal::not_found("hold", id))?;
        if hold.state == SpendState::Held && hold.expires.is_some_and(|(_, at)| at <= self.tx.now()) {
            return self.release(Spend::clone(&hold), SpendState::Expired);
        }
        Ok(hold)
    }

    /// Captures `cost` of a user's hold, or releases it for `None`.
    pub(super) fn end_hold(&mut self, hold: Arc<Spend>, cost: Option<Amount>) -> Result<Arc<Spend>, Stop> {
        let ended = match (hold.state, cost) {
            (SpendState::Held, Some(cost)) => return self.capture(cost, Spend::clone(&hold)),
            (SpendState::Held, None) => return self.release(Spend::clone(&hold), SpendState::Released),
            (SpendState::Spent(spent), Some(cost)) if spent == cost => return Ok(hold),
            (SpendState::Released | SpendState::Expired, None) => return Ok(hold),
            (SpendState::Spent(spent), _) => format!("was captured for {spent}; to give credit back, use a restore"),
            (SpendState::Released, _) => "was released; use a spend instead".into(),
            (SpendState::Expired, _) => "has expired; use a spend instead".into(),
            (SpendState::Refused(_), _) => "was refused for lack of credit".into(),
        };
        Err(Refusal::WrongState(format!("hold \"{}\" {ended}", hold.id)).into())
    }

    pub(super) fn restore(&mut self, asked: Restore) -> Result<(Arc<Restore>, bool), Stop> {
        let key = (self.account.id.clone(), asked.spend.clone(), asked.id.clone());
        if let Some(known) = self.tx.get::<Restore>(key.clone())? {
            return if *known == asked {
                Ok((known, false))
            } else {
                Err(Refusal::id_reused("restore", &asked.id).into())
            };
        }
        let Restore { id, amount, .. } = &asked;
        let spend = self.find_spend(&asked.spend)?.ok_or_else(|| Refusal::not_found("spend", &asked.spend))?;
        let mut spend = Arc::unwrap_or_clone(spend);
        let SpendState::Spent(spent) = spend.state else {
            return Err(
                Refusal::WrongState(format!("\"{}\" has spent nothing, so nothing can be restored", spend.id)).into()
            );
        };
        if *amount > spent - spend.restored {
            return Err(Refusal::NotRefundable { what: "spend", asked: *amount, left: spent - spend.restored }.into());
        }
        spend.restored += *amount;
        for change in self.undo(&Debtor::Spend(spend.id.clone()), &mut spend.slices, *amount)? {
            self.apply(change)?;
        }
        self.enter(EntryKind::Restore, Cause { restore: Some(id.clone()), ..Cause::spend(&spend.id) }, *amount);
        let data = json!({ "spend": spend.id.to_string(), "restore": id, "amount": amount.to_string() });
        self.announce(EventType::CreditRestored, data);
        self.keep_spend(spend);
        Ok((self.tx.put(key, asked), true))
    }
}

pub(crate) fn check_for_call(tx: &mut Txn, account: &AccountId, least: Amount) -> Result<(), Stop> {
    let book = Book::open(tx, account)?;
    book.require_for_call(least)?;
    book.close().map(drop)
}

/// Holds `most` for a call, or all that is available if that is at least `least`. Returns what it held.
pub(crate) fn hold_for_call(
    tx: &mut Txn,
    account: &AccountId,
    call: CallId,
    least: Amount,
    most: Amount,
) -> Result<Amount, Stop> {
    let mut book = Book::open(tx, account)?;
    book.require_for_call(least)?;
    let amount = most.min(book.account.balance().available);
    book.hold(Spend::new(SpendId::Call(call), amount, true))?;
    book.close().map(|_| amount)
}

/// Charges for a call, whether or not its hold is still there.
pub(crate) fn capture_for_call(tx: &mut Txn, account: &AccountId, call: CallId, cost: Amount) -> Result<(), Stop> {
    with_hold_of(tx, account, call, |book, hold| book.capture(cost, hold))
}

pub(crate) fn release_for_call(tx: &mut Txn, account: &AccountId, call: CallId) -> Result<(), Stop> {
    with_hold_of(tx, account, call, |book, hold| book.release(hold, SpendState::Released))
}

fn with_hold_of(
    tx: &mut Txn,
    account: &AccountId,
    call: CallId,
    end: impl FnOnce(&mut Book, Spend) -> Result<Arc<Spend>, Stop>,
) -> Result<(), Stop> {
    let mut book = Book::open(tx, account)?;
    // Only a call whose attempt a restore forgot has never held anything.
    let never_held = || Spend::new(SpendId::Call(call), Amount::ZERO, true);
    let hold = book.find_spend(&SpendId::Call(call))?.map_or_else(never_held, Arc::unwrap_or_clone);
    end(&mut book, hold)?;
    book.close().map(drop)
}
