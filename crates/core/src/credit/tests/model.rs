//! The credit rules again, as slowly and literally as possible: coins, moved one at a time between buckets.

use std::collections::BTreeMap;

use crate::{
    Text, Time,
    credit::{Amount, LotKind, LotTerms, Operation, RefundKind, SpendId},
};

#[derive(Default)]
struct Lot {
    order: Text,
    terms: LotTerms,
    granted: i64,
    free: i64,
    held: i64,
    spent: i64,
    expired: i64,
    /// Coins that refunds have taken, held coins that they have claimed, and spent coins that they have made debt.
    taken: i64,
    claims: i64,
    owed: i64,
    /// Refunded beyond what was granted.
    excess: i64,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    Spend(SpendId),
    Lot(usize),
}

#[derive(Default)]
pub struct Model {
    now: Time,
    lots: Vec<Lot>,
    /// The lot of each coin that an owner has held or used, oldest first.
    coins: BTreeMap<Owner, Vec<usize>>,
    debts: Vec<(Owner, i64)>,
    holds: BTreeMap<SpendId, Option<Time>>,
    restorable: BTreeMap<SpendId, i64>,
    used_ids: Vec<String>,
    waiting: Vec<(Text, Text, i64, RefundKind)>,
    applied: BTreeMap<(Text, Text), i64>,
}

fn whole(amount: &Amount) -> i64 {
    amount.to_string().parse().unwrap()
}

impl Model {
    pub fn balance(&self) -> [i64; 3] {
        let sum = |of: fn(&Lot) -> i64| self.lots.iter().map(of).sum();
        [sum(|lot| lot.free), sum(|lot| lot.held), self.debts.iter().map(|debt| debt.1).sum()]
    }

    pub fn lots(&self) -> Vec<(Text, [i64; 4])> {
        assert!(self.lots.iter().all(|lot| lot.granted == lot.free + lot.held + lot.spent + lot.expired + lot.taken));
        self.lots.iter().map(|lot| (lot.order.clone(), [lot.free, lot.held, lot.spent, lot.expired])).collect()
    }

    /// Returns the holds that have lapsed.
    pub fn advance(&mut self, now: Time) -> Vec<SpendId> {
        self.now = now;
        self.settle();
        let lapsed = self.holds.iter().filter(|(_, at)| at.is_some_and(|at| at <= now));
        let lapsed: Vec<_> = lapsed.map(|(id, _)| id.clone()).collect();
        lapsed.iter().for_each(|id| self.apply(&Operation::Release { id: id.clone() }));
        lapsed
    }

    pub fn apply(&mut self, operation: &Operation) {
        match operation {
            Operation::Order { order, amount, terms } if self.is_new(format!("order {order}")) => {
                let granted = whole(amount);
                self.lots.push(Lot { order: order.clone(), terms: *terms, granted, free: granted, ..Lot::default() });
                for (order, id, amount, kind) in std::mem::take(&mut self.waiting) {
                    self.refund(order, id, amount, kind);
                }
            }
            Operation::Refund { order, id, amount, kind } if self.is_new(format!("refund {order} {id}")) => {
                self.refund(order.clone(), id.clone(), whole(amount), *kind);
            }
            Operation::Reverse { order, id } => {
                self.waiting.retain(|refund| (&refund.0, &refund.1) != (order, id));
                for _ in 0..self.applied.remove(&(order.clone(), id.clone())).unwrap_or(0) {
                    self.unrefund_coin(self.lots.iter().position(|lot| lot.order == order).unwrap());
                }
            }
            Operation::Hold { id, amount, expires_in } if self.may_draw(id, whole(amount)) => {
                self.holds.insert(id.clone(), expires_in.map(|period| self.now + period));
                for _ in 0..whole(amount) {
                    let lot = self.take_coin(Owner::Spend(id.clone())).unwrap();
                    self.lots[lot].held += 1;
                }
            }
            Operation::Spend { id, amount } if self.may_draw(id, whole(amount)) => self.capture(id, whole(amount)),
            Operation::Capture { id, amount } if self.holds.remove(id).is_some() => {
                self.capture(id, whole(&amount.unwrap()))
            }
            Operation::Release { id } if self.holds.remove(id).is_some() => self.capture(id, 0),
            Operation::Restore(restore) => {
                let (amount, left) =
                    (whole(&restore.amount), self.restorable.get(&restore.spend).copied().unwrap_or(0));
                if amount <= left && self.is_new(format!("restore {} {}", restore.spend, restore.id)) {
                    self.restorable.insert(restore.spend.clone(), left - amount);
                    (0..amount).for_each(|_| self.give_back_coin(Owner::Spend(restore.spend.clone())));
                }
            }
            _ => {}
        }
        self.settle();
    }

    fn is_new(&mut self, id: String) -> bool {
        !self.used_ids.contains(&id) && (self.used_ids.push(id), true).1
    }

    fn may_draw(&mut self, id: &SpendId, amount: i64) -> bool {
        self.is_new(format!("spend {id}")) && self.balance()[0] >= amount
    }

    fn take_coin(&mut self, owner: Owner) -> Option<usize> {
        let rank = |index: &usize| {
            let LotTerms { priority, expires_at, kind } = self.lots[*index].terms;
            (priority, expires_at.is_none(), expires_at, kind == LotKind::Paid, *index)
        };
        let lot = (0..self.lots.len()).filter(|index| self.lots[*index].free > 0).min_by_key(rank)?;
        self.lots[lot].free -= 1;
        self.coins.entry(owner).or_default().push(lot);
        Some(lot)
    }

    fn owe(&mut self, owner: Owner, coins: i64) {
        match self.debts.iter().position(|debt| debt.0 == owner) {
            Some(index) => self.debts[index].1 += coins,
            None => self.debts.push((owner, coins)),
        }
        self.debts.retain(|debt| debt.1 != 0);
    }

    fn capture(&mut self, id: &SpendId, cost: i64) {
        let owner = Owner::Spend(id.clone());
        let mut pinned = self.coins.remove(&owner).unwrap_or_default();
        for index in pinned.split_off(pinned.len().min(cost as usize)) {
            self.lots[index].held -= 1;
            self.return_coin(index);
        }
        for &index in &pinned {
            let lot = &mut self.lots[index];
            (lot.held, lot.spent) = (lot.held - 1, lot.spent + 1);
            if lot.claims > lot.held {
                (lot.claims, lot.owed) = (lot.claims - 1, lot.owed + 1);
                self.owe(Owner::Lot(index), 1);
            }
        }
        let beyond = cost - pinned.len() as i64;
        self.coins.insert(owner.clone(), pinned);
        for _ in 0..beyond {
            match self.take_coin(owner.clone()) {
                Some(lot) => self.lots[lot].spent += 1,
                None => self.owe(owner.clone(), 1),
            }
        }
        self.restorable.insert(id.clone(), cost);
    }

    fn return_coin(&mut self, index: usize) {
        let lot = &mut self.lots[index];
        if lot.claims > 0 { (lot.claims, lot.taken) = (lot.claims - 1, lot.taken + 1) } else { lot.free += 1 }
    }

    fn give_back_coin(&mut self, owner: Owner) {
        if self.debts.iter().any(|debt| debt.0 == owner) {
            return self.owe(owner, -1);
        }
        let index = self.coins.get_mut(&owner).unwrap().pop().unwrap();
        let lot = &mut self.lots[index];
        lot.spent -= 1;
        if lot.owed == 0 {
            return self.return_coin(index);
        }
        (lot.owed, lot.taken) = (lot.owed - 1, lot.taken + 1);
        self.give_back_coin(Owner::Lot(index));
    }

    fn refund(&mut self, order: Text, id: Text, amount: i64, kind: RefundKind) {
        let Some(index) = self.lots.iter().position(|lot| lot.order == order) else {
            return self.waiting.push((order, id, amount, kind));
        };
        if kind == RefundKind::Requested && self.lots[index].free < amount {
            return;
        }
        self.applied.insert((order, id), amount);
        for _ in 0..amount {
            match &mut self.lots[index] {
                Lot { free: from @ 1.., taken, .. } | Lot { expired: from @ 1.., taken, .. } => {
                    (*from, *taken) = (*from - 1, *taken + 1)
                }
                lot if lot.claims < lot.held => lot.claims += 1,
                lot if lot.owed == lot.spent => lot.excess += 1,
                lot => {
                    lot.owed += 1;
                    self.owe(Owner::Lot(index), 1);
                }
            }
        }
    }

    fn unrefund_coin(&mut self, index: usize) {
        match &mut self.lots[index] {
            Lot { excess: from @ 1.., .. } | Lot { owed: 0, claims: from @ 1.., .. } => *from -= 1,
            Lot { owed: owed @ 1.., .. } => {
                *owed -= 1;
                self.give_back_coin(Owner::Lot(index));
            }
            lot => (lot.taken, lot.free) = (lot.taken - 1, lot.free + 1),
        }
    }

    fn settle(&mut self) {
        for lot in self.lots.iter_mut().filter(|lot| lot.terms.expires_at.is_some_and(|at| at <= self.now)) {
            lot.expired += std::mem::take(&mut lot.free);
        }
        while let Some((owner, _)) = self.debts.first().cloned()
            && let Some(lot) = self.take_coin(owner.clone())
        {
            self.lots[lot].spent += 1;
            self.owe(owner, -1);
        }
    }
}
