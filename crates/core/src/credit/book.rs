//! An account, open for one operation.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Account, AccountId, Amount, Cause, Debt, Debtor, Entry, EntryKind, Lot, Move, Slice, Spend, SpendId};
use crate::{
    Refusal, Stop, Text, Time, Txn,
    event::{self, EventType},
    restore,
    row::Name,
};

pub(super) struct Book<'t> {
    pub tx: &'t mut Txn,
    pub account: Account,
    stored: Option<Arc<Account>>,
    sequence_floor: u64,
    /// Made since the last entry.
    moves: Vec<Move>,
    /// They wait for `close`, to carry the balance that the whole operation leaves.
    events: Vec<(EventType, Value)>,
}

impl<'t> Book<'t> {
    /// An account that has had no order opens empty, and is not stored unless it gets an entry.
    pub fn open(tx: &'t mut Txn, id: &AccountId) -> Result<Self, Stop> {
        let stored = tx.get::<Account>(id.clone())?;
        let account = stored.as_deref().cloned().unwrap_or_else(|| Account {
            id: id.clone(),
            sequence: 0,
            updated_at: Time::default(),
            lots: Vec::new(),
            debts: Vec::new(),
            low_balance: None,
            closed: false,
        });
        let sequence_floor = restore::sequence_floor(tx)?;
        let mut book = Self { tx, account, stored, sequence_floor, moves: Vec::new(), events: Vec::new() };
        book.expire()?;
        Ok(book)
    }

    pub fn require_account(&self) -> Result<(), Refusal> {
        self.stored.as_ref().map(drop).ok_or_else(|| Refusal::not_found("account", &self.account.id))
    }

    /// Settles what the operation has set in motion, and stores the account.
    pub fn close(mut self) -> Result<Arc<Account>, Stop> {
        self.expire()?;
        self.pay_debts()?;
        let balance = self.account.balance();
        // By the total, so that a hold which mostly comes back raises no alarm.
        if let Some(threshold) = self.account.low_balance.filter(|threshold| balance.total() < *threshold)
            && self.stored.as_ref().is_some_and(|before| before.balance().total() >= threshold)
        {
            self.announce(EventType::CreditLow, json!({ "low_balance": threshold.to_string() }));
        }
        for (kind, mut data) in self.events {
            data["account"] = self.account.id.name.as_str().into();
            data["closed"] = self.account.closed.into();
            data["balance"] = json!({
                "available": balance.available.to_string(),
                "processing": balance.processing.to_string(),
                "total": balance.total().to_string(),
                "debt": balance.debt.to_string(),
            });
            event::raise(self.tx, kind, Some(&self.account.id.tenant), data);
        }
        Ok(match self.stored {
            Some(stored) if *stored == self.account => stored,
            None if self.account.sequence == 0 => Arc::new(self.account),
            _ => self.tx.put(self.account.id.clone(), self.account),
        })
    }

    /// Writes the moves made since the last entry as a new one.
    pub fn enter(&mut self, kind: EntryKind, cause: Cause, amount: Amount) {
        self.enter_at(self.tx.now(), kind, cause, amount);
    }

    fn enter_at(&mut self, at: Time, kind: EntryKind, cause: Cause, amount: Amount) {
        let account = &mut self.account;
        let follows = (account.sequence < self.sequence_floor).then_some(account.sequence);
        account.sequence = account.sequence.max(self.sequence_floor) + 1;
        account.updated_at = account.updated_at.max(at);
        let (sequence, at, moves) = (account.sequence, account.updated_at, std::mem::take(&mut self.moves));
        self.tx.reserve(Name::Entry((account.id.clone(), sequence)));
        self.tx.put(
            (account.id.clone(), sequence),
            Entry { sequence, follows, at, kind, cause, amount, moves, balance: account.balance() },
        );
    }

    /// Raises an event about the last entry.
    pub fn announce(&mut self, kind: EventType, mut data: Value) {
        data["sequence"] = self.account.sequence.into();
        self.events.push((kind, data));
    }

    /// The lot of an order in this account's tenant, which may be another account's.
    pub fn find_lot(&self, order: &Text) -> Result<Option<Arc<Lot>>, Stop> {
        match self.account.lots.iter().find(|lot| lot.order == order) {
            Some(lot) => Ok(Some(lot.clone())),
            None => self.tx.get((self.account.id.tenant.clone(), order.clone())),
        }
    }

    pub fn lot(&self, order: &Text) -> Result<Arc<Lot>, Stop> {
        let lot = self.find_lot(order)?.filter(|lot| lot.account == self.account.id);
        Ok(lot.ok_or_else(|| Refusal::not_found("order of this account", order))?)
    }

    pub fn need_lots(&self, slices: &[Slice]) -> Result<(), Stop> {
        let is_used_up = |Slice(order, _): &&Slice| !self.account.lots.iter().any(|lot| lot.order == order);
        let name = |Slice(order, _): &Slice| Name::Lot((self.account.id.tenant.clone(), order.clone()));
        self.tx.need(slices.iter().filter(is_used_up).map(name))
    }

    pub fn keep_lot(&mut self, lot: Lot) {
        assert!(lot.is_sound(), "a lot must never go negative: {lot:?}");
        let place = self.account.lots.binary_search_by_key(&lot.burn_order(), |lot| lot.burn_order());
        match (place, lot.is_used_up()) {
            (Ok(place), false) => self.account.lots[place] = Arc::new(lot),
            (Err(place), false) => self.account.lots.insert(place, Arc::new(lot)),
            (place, true) => {
                place.into_iter().for_each(|place| drop(self.account.lots.remove(place)));
                self.tx.put((self.account.id.tenant.clone(), lot.order.clone()), lot);
            }
        }
    }

    /// Changes a lot, and with it what the account owes for that lot.
    pub fn apply(&mut self, first: Move) -> Result<(), Stop> {
        let mut changes = vec![first];
        while let Some(change) = changes.pop() {
            let mut lot = Arc::unwrap_or_clone(self.lot(&change.order)?);
            let before = lot.overdrawn();
            lot.apply(&change);
            let (debtor, more) = (Debtor::Order(lot.order.clone()), lot.overdrawn() - before);
            if more > Amount::ZERO {
                self.owe(debtor, more);
            } else if more < Amount::ZERO {
                changes.extend(self.undo(&debtor, &mut lot.covered_by, -more)?);
            }
            self.keep_lot(lot);
            self.moves.push(change);
        }
        Ok(())
    }

    /// Takes up to `amount` of free credit in burn order. `into` says where it goes within each lot.
    pub fn take(&mut self, mut amount: Amount, into: fn(Move, Amount) -> Move) -> Result<Vec<Slice>, Stop> {
        let mut slices = Vec::new();
        for lot in &self.account.lots {
            let part = lot.free().min(amount);
            slices.extend((!part.is_zero()).then(|| Slice(lot.order.clone(), part)));
            amount -= part;
            if amount.is_zero() {
                break;
            }
        }
        slices.iter().try_for_each(|Slice(order, part)| self.apply(into(Move::on(order), *part)))?;
        Ok(slices)
    }

    pub fn spend(&mut self, amount: Amount) -> Result<Vec<Slice>, Stop> {
        self.take(amount, |change, spent| Move { spent, ..change })
    }

    pub fn owe(&mut self, debtor: Debtor, amount: Amount) {
        match self.account.debts.iter_mut().find(|debt| debt.debtor == debtor) {
            Some(debt) => debt.amount += amount,
            None => self.account.debts.push(Debt { debtor, amount }),
        }
        self.account.debts.retain(|debt| !debt.amount.is_zero());
    }

    /// Takes back `amount` of a charge: first what is still owed, then its newest slices. Returns the moves to apply.
    pub fn undo(&mut self, debtor: &Debtor, slices: &mut Vec<Slice>, mut amount: Amount) -> Result<Vec<Move>, Stop> {
        self.need_lots(slices)?;
        let owed = self.account.debts.iter().find(|debt| debt.debtor == *debtor).map(|debt| debt.amount);
        let cancelled = owed.unwrap_or_default().min(amount);
        self.owe(debtor.clone(), -cancelled);
        amount -= cancelled;
        let mut moves = Vec::new();
        while !amount.is_zero() {
            let Slice(order, held) = slices.pop().expect("a charge is all owed or in slices");
            let part = held.min(amount);
            amount -= part;
            moves.push(Move { spent: -part, ..Move::on(&order) });
            slices.extend((part < held).then(|| Slice(order, held - part)));
        }
        Ok(moves)
    }

    /// An entry is dated when the credit lapsed, so that a past balance is right however late this runs.
    fn expire(&mut self) -> Result<(), Stop> {
        let lapse = |lot: &Arc<Lot>| {
            let at = lot.terms.expires_at.filter(|at| *at <= self.tx.now() && !lot.free().is_zero())?;
            Some((at, lot.order.clone(), lot.free()))
        };
        let mut lapsed: Vec<_> = self.account.lots.iter().filter_map(lapse).collect();
        lapsed.sort();
        for (at, order, amount) in lapsed {
            self.apply(Move { lapsed: amount, ..Move::on(&order) })?;
            self.enter_at(at, EntryKind::Expiry, Cause::order(&order), amount);
            self.announce(EventType::CreditExpired, json!({ "order": order, "amount": amount.to_string() }));
        }
        Ok(())
    }

    fn pay_debts(&mut self) -> Result<(), Stop> {
        while let Some(Debt { debtor, amount }) = self.account.debts.first().cloned() {
            let slices = self.spend(amount)?;
            let paid: Amount = slices.iter().map(|slice| slice.1).sum();
            if paid.is_zero() {
                break;
            }
            self.tx.need(self.account.debts.iter().map(|debt| match &debt.debtor {
                Debtor::Spend(id) => Name::Spend((self.account.id.clone(), id.clone())),
                Debtor::Order(order) => Name::Lot((self.account.id.tenant.clone(), order.clone())),
            }))?;
            self.owe(debtor.clone(), -paid);
            let cause = match &debtor {
                Debtor::Spend(id) => {
                    let mut spend = self.find_spend(id)?.map(Arc::unwrap_or_clone).expect("a debt has its spend");
                    spend.slices.extend(slices);
                    self.keep_spend(spend);
                    Cause::spend(id)
                }
                Debtor::Order(order) => {
                    let mut lot = Arc::unwrap_or_clone(self.lot(order)?);
                    lot.covered_by.extend(slices);
                    self.keep_lot(lot);
                    Cause::order(order)
                }
            };
            self.enter(EntryKind::DebtPayment, cause, paid);
        }
        Ok(())
    }

    pub fn find_spend(&self, id: &SpendId) -> Result<Option<Arc<Spend>>, Stop> {
        self.tx.get((self.account.id.clone(), id.clone()))
    }

    pub fn keep_spend(&mut self, spend: Spend) -> Arc<Spend> {
        self.tx.put((self.account.id.clone(), spend.id.clone()), spend)
    }
}
