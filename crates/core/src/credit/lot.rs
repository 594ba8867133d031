//! The credit of one order.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{AccountId, Amount, Slice};
use crate::{Text, Time, is_default};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum LotKind {
    Promo,
    #[default]
    Paid,
}

/// What an order says about its credit, besides how much.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LotTerms {
    #[serde(skip_serializing_if = "is_default")]
    pub kind: LotKind,
    #[serde(skip_serializing_if = "is_default")]
    pub priority: i32,
    #[serde(skip_serializing_if = "is_default")]
    pub expires_at: Option<Time>,
}

/// Only five totals are kept, and the rest is derived. Refunds fall on what is free, then on what has expired, then on
/// what is held, and last on what was spent; so the order in which things happened cannot change the result.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lot {
    pub order: Text,
    pub account: AccountId,
    /// The sequence number of the order's entry.
    pub sequence: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub terms: LotTerms,
    pub granted: Amount,
    #[serde(skip_serializing_if = "is_default")]
    pub held: Amount,
    /// Includes what went to pay debts.
    pub spent: Amount,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) lapsed: Amount,
    /// The sum of its standing refunds, which can be more than it granted.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) claimed: Amount,
    /// The credit of other lots that has paid for [`Lot::overdrawn`].
    #[serde(skip_serializing_if = "is_default")]
    pub(super) covered_by: Vec<Slice>,
}

/// A change to the totals of one lot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Move {
    pub order: Text,
    #[serde(skip_serializing_if = "is_default")]
    pub granted: Amount,
    #[serde(skip_serializing_if = "is_default")]
    pub held: Amount,
    #[serde(skip_serializing_if = "is_default")]
    pub spent: Amount,
    #[serde(skip_serializing_if = "is_default")]
    pub lapsed: Amount,
    #[serde(skip_serializing_if = "is_default")]
    pub claimed: Amount,
}

impl Move {
    pub(super) fn on(order: &Text) -> Self {
        Self { order: order.clone(), ..Self::default() }
    }
}

impl Lot {
    pub fn refunded(&self) -> Amount {
        self.claimed.min(self.granted)
    }

    /// Neither held, spent nor refunded.
    fn unused(&self) -> Amount {
        (self.granted - self.held - self.spent - self.refunded()).max(Amount::ZERO)
    }

    pub fn expired(&self) -> Amount {
        self.lapsed.min(self.unused())
    }

    pub fn free(&self) -> Amount {
        self.unused() - self.expired()
    }

    /// Spent, and refunded too. The account owes it.
    pub fn overdrawn(&self) -> Amount {
        (self.spent + self.refunded() - self.granted).max(Amount::ZERO)
    }

    pub(super) fn is_used_up(&self) -> bool {
        self.free().is_zero() && self.held.is_zero()
    }

    pub(super) fn is_sound(&self) -> bool {
        let totals = [self.held, self.spent, self.lapsed, self.claimed, self.granted - self.held - self.spent];
        totals.iter().all(|total| *total >= Amount::ZERO)
    }

    /// Lowest priority number, soonest expiry, promotional before paid, oldest.
    pub(super) fn burn_order(&self) -> impl Ord + use<> {
        (self.terms.priority, self.terms.expires_at.unwrap_or(Time(i64::MAX)), self.terms.kind, self.sequence)
    }

    pub(super) fn apply(&mut self, change: &Move) {
        self.granted += change.granted;
        self.held += change.held;
        self.spent += change.spent;
        self.lapsed += change.lapsed;
        self.claimed += change.claimed;
    }
}
