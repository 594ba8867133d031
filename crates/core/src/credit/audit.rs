//! Rebuilds an account from its entries, lot by lot, and compares the summaries with that. It never repairs.

use std::collections::BTreeMap;

use serde_json::json;

use super::{
    Account, AccountId, Amount, Balance, Cause, Entry, EntryKind, Lot, RefundState, Spend, SpendId, SpendState,
};
use crate::{
    Command, Period, Stop, Text, Txn,
    call::Call,
    due::{self, Due, Task},
    event::{self, EventType},
    row::{Name, Record, Row},
};

const INTERVAL: Period = Period::hours(24);

/// An account as its entries so far add up.
pub struct Rebuilt {
    id: AccountId,
    pub sequence: u64,
    lots: BTreeMap<Text, Lot>,
    /// Open holds, and what has been restored of each spend.
    holds: BTreeMap<SpendId, Amount>,
    restored: BTreeMap<SpendId, Amount>,
    balance: Balance,
    pub problems: Vec<String>,
}

impl Rebuilt {
    pub fn new(id: AccountId) -> Self {
        let (lots, holds, restored, balance, problems) = Default::default();
        Self { id, sequence: 0, lots, holds, restored, balance, problems }
    }

    /// The row that must agree with an entry for ever, if there is one.
    pub fn witness(&self, entry: &Entry) -> Option<Name> {
        let (account, Cause { order, refund, restore, .. }) = (self.id.clone(), entry.cause.clone());
        match entry.kind {
            EntryKind::Spend | EntryKind::Capture => Some(Name::Spend((account, entry.cause.spend_id()?))),
            EntryKind::Refund | EntryKind::Reversal => Some(Name::Refund((account, order?, refund?))),
            EntryKind::Restore => Some(Name::Restore((account, entry.cause.spend_id()?, restore?))),
            _ => None,
        }
    }

    pub fn add(&mut self, entry: &Entry, witness: Option<&Row>) {
        let Entry { sequence, amount, .. } = *entry;
        self.expect(entry.follows.unwrap_or(sequence.wrapping_sub(1)) == self.sequence, || {
            format!("an entry is missing before entry {sequence}")
        });
        self.sequence = sequence;
        let [mut spent, mut held, mut granted, mut claimed, mut refunded] = [Amount::ZERO; 5];
        for change in &entry.moves {
            let lot = self.lots.entry(change.order.clone()).or_default();
            let (free, overdrawn) = (lot.free(), lot.overdrawn());
            refunded -= lot.refunded();
            lot.apply(change);
            refunded += lot.refunded();
            claimed += change.claimed;
            self.balance.available += lot.free() - free;
            self.balance.debt += lot.overdrawn() - overdrawn;
            (spent, held, granted) = (change.spent + spent, change.held + held, change.granted + granted);
            let is_sound = lot.is_sound();
            self.expect(is_sound, || format!("entry {sequence} takes more from order {:?} than it had", change.order));
        }
        // Debt is whatever has been charged and not taken from a lot.
        let charged = match entry.kind {
            EntryKind::Spend | EntryKind::Capture => amount,
            EntryKind::Restore => -amount,
            _ => Amount::ZERO,
        };
        self.balance.debt += charged - spent;
        self.balance.processing += held;
        let expected_held = match (entry.kind, entry.cause.spend_id()) {
            (EntryKind::Hold, Some(id)) => amount - self.holds.insert(id, amount).unwrap_or_default(),
            (EntryKind::Capture | EntryKind::Release, Some(id)) => -self.holds.remove(&id).unwrap_or_default(),
            (EntryKind::Restore, Some(id)) => {
                *self.restored.entry(id).or_default() += amount;
                Amount::ZERO
            }
            _ => Amount::ZERO,
        };
        let expected_granted = if entry.kind == EntryKind::Order { amount } else { Amount::ZERO };
        let adds_up = (held, granted, self.balance) == (expected_held, expected_granted, entry.balance);
        self.expect(adds_up, || format!("entry {sequence} does not add up to the balance that it states"));
        // Going on from the stated balance reports one bad entry once, and not again at every later one.
        self.balance = entry.balance;
        let agrees = match (entry.kind, witness) {
            (_, Some(Row::Spend(spend))) => spend.state == SpendState::Spent(amount),
            (_, Some(Row::Restore(restore))) => restore.amount == amount,
            (EntryKind::Refund, Some(Row::Refund(refund))) => (refund.amount, refunded) == (claimed, amount),
            (_, Some(Row::Refund(refund))) => {
                (refund.state, -refund.amount, -refunded) == (RefundState::Reversed, claimed, amount)
            }
            _ => self.witness(entry).is_none(),
        };
        self.expect(agrees, || format!("the record behind entry {sequence} is missing, or is not for {amount}"));
    }

    /// The rows that summarise the entries so far. Load each with the account, and add any new entries, before `check`.
    pub fn summaries(&self) -> Vec<Name> {
        let lots = self.lots.keys().map(|order| Name::Lot((self.id.tenant.clone(), order.clone())));
        let spends = self.holds.keys().chain(self.restored.keys()).map(|id| Name::Spend((self.id.clone(), id.clone())));
        let calls = self
            .holds
            .keys()
            .filter_map(|id| if let SpendId::Call(call) = id { Some(Name::Call(*call)) } else { None });
        lots.chain(spends).chain(calls).collect()
    }

    /// `is_behind` says that there is an entry after the account's last.
    pub fn check_account(&mut self, account: &Account, is_behind: bool) {
        self.expect(!is_behind, || format!("it has entries after entry {}, its last", account.sequence));
        let (stated, rebuilt) = (account.balance(), self.balance);
        self.expect(account.sequence == self.sequence, || format!("entry {} is missing", account.sequence));
        self.expect(stated == rebuilt, || format!("its balance is {stated}, but its entries come to {rebuilt}"));
    }

    pub fn check(&mut self, account: &Account, name: &Name, row: Option<&Row>) {
        match name {
            Name::Lot((_, order)) => {
                let live = account.lots.iter().find(|lot| lot.order == order);
                let lot = live.or(row.and_then(Lot::from_row).filter(|lot| lot.is_used_up())).filter(|_| row.is_some());
                let totals = |lot: &Lot| [lot.granted, lot.held, lot.spent, lot.lapsed, lot.claimed];
                let agrees = lot.map(|lot| totals(lot)) == self.lots.get(order).map(totals);
                self.expect(agrees, || format!("the lot of order {order:?} differs from its entries"));
            }
            Name::Spend((_, id)) => {
                let held = |spend: &Spend| (spend.state == SpendState::Held).then_some(spend.amount);
                let stated = row.and_then(Spend::from_row).map(|spend| (held(spend), spend.restored));
                let rebuilt = (self.holds.get(id).copied(), self.restored.get(id).copied().unwrap_or_default());
                self.expect(stated == Some(rebuilt), || format!("hold or spend \"{id}\" differs from its entries"));
            }
            Name::Call(id) => {
                let stated = row.and_then(Call::from_row).and_then(|call| call.rightful_hold());
                let agrees = stated == self.holds.get(&SpendId::Call(*id)).copied();
                self.expect(agrees, || format!("the credit held for {id} does not match that call"));
            }
            _ => {}
        }
    }

    fn expect(&mut self, holds: bool, problem: impl FnOnce() -> String) {
        if !holds {
            self.problems.push(problem());
        }
    }
}

/// The other direction: a call that should hold credit has its hold. Both rows must be from one moment.
pub fn lacks_its_hold(call: &Call, hold: Option<&Spend>) -> bool {
    call.rightful_hold() != hold.filter(|hold| hold.state == SpendState::Held).map(|hold| hold.amount)
}

/// Puts the daily audit on the schedule, unless it is there.
pub struct ScheduleAudit;

impl Command for ScheduleAudit {
    type Output = ();

    fn names(&self, names: &mut Vec<Name>) {
        names.push(Name::Due(Task::Audit));
    }

    fn decide(&self, tx: &mut Txn) -> Result<(), Stop> {
        if tx.get::<Due>(Task::Audit)?.is_none() {
            due::schedule(tx, Task::Audit, tx.now() + INTERVAL);
        }
        Ok(())
    }
}

/// Records the end of an audit: the next is due a day later, and problems are announced.
pub struct FinishAudit {
    pub problems: usize,
}

impl Command for FinishAudit {
    type Output = ();

    fn names(&self, names: &mut Vec<Name>) {
        names.push(Name::Due(Task::Audit));
    }

    fn decide(&self, tx: &mut Txn) -> Result<(), Stop> {
        due::schedule(tx, Task::Audit, tx.now() + INTERVAL);
        if self.problems > 0 {
            event::raise(tx, EventType::AuditFailed, None, json!({ "problems": self.problems }));
        }
        Ok(())
    }
}
