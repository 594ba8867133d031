//! Accounts and their records, as users see them.

use atmost_core::{
    Refusal, Text,
    credit::{
        Account, Amount, Balance, Entry, EntryKind, Lot, LotKind, Move, Receipt, Recorded, RefundKind, RefundState,
        SpendState,
    },
};
use http::StatusCode;
use serde::{Serialize, Serializer};
use utoipa::ToSchema;

use crate::problem::Problem;

#[derive(ToSchema)]
#[schema(as = Credits, value_type = String, example = "12.5")]
struct Shown(Amount);

impl Serialize for Shown {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Balance)]
pub struct BalanceView {
    available: Shown,
    /// Held, so it may yet come back.
    processing: Shown,
    total: Shown,
    debt: Shown,
}

impl From<Balance> for BalanceView {
    fn from(balance: Balance) -> Self {
        let Balance { available, processing, debt } = balance;
        Self {
            available: Shown(available),
            processing: Shown(processing),
            total: Shown(balance.total()),
            debt: Shown(debt),
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Account)]
pub struct AccountView {
    account: String,
    tenant: String,
    #[serde(flatten)]
    balance: BalanceView,
    /// The number of its last entry.
    sequence: u64,
    low_balance: Option<Shown>,
    closed: bool,
    /// Those with credit left, in the order they are burnt. Left out of lists and of past balances.
    #[serde(skip_serializing_if = "Option::is_none")]
    lots: Option<Vec<LotView>>,
}

impl AccountView {
    pub fn new(account: &Account) -> Self {
        Self { lots: Some(account.lots.iter().map(|lot| LotView::new(lot)).collect()), ..Self::brief(account) }
    }

    pub fn brief(account: &Account) -> Self {
        Self::after(account, account.sequence, account.balance())
    }

    pub fn after(account: &Account, sequence: u64, balance: Balance) -> Self {
        Self {
            account: account.id.name.to_string(),
            tenant: account.id.tenant.to_string(),
            balance: balance.into(),
            sequence,
            low_balance: account.low_balance.map(Shown),
            closed: account.closed,
            lots: None,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Lot)]
struct LotView {
    order: String,
    kind: LotKind,
    priority: i32,
    expires_at: Option<String>,
    amount: Shown,
    available: Shown,
    held: Shown,
    spent: Shown,
    expired: Shown,
    refunded: Shown,
}

impl LotView {
    fn new(lot: &Lot) -> Self {
        Self {
            order: lot.order.to_string(),
            kind: lot.terms.kind,
            priority: lot.terms.priority,
            expires_at: lot.terms.expires_at.map(|at| at.to_string()),
            amount: Shown(lot.granted),
            available: Shown(lot.free()),
            held: Shown(lot.held),
            spent: Shown(lot.spent),
            expired: Shown(lot.expired()),
            refunded: Shown(lot.refunded()),
        }
    }
}

/// The record that a request made or found, with the account's balance now.
#[derive(Serialize, ToSchema)]
#[schema(as = Receipt)]
pub struct ReceiptView {
    id: String,
    account: String,
    #[serde(flatten)]
    record: RecordView,
    balance: BalanceView,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum RecordView {
    Order(LotView),
    Refund {
        order: String,
        amount: Shown,
        kind: RefundKind,
        state: &'static str,
    },
    /// `amount` is what was asked for, and `spent` what it came to.
    Spend {
        amount: Shown,
        state: &'static str,
        spent: Shown,
        restored: Shown,
        expires_at: Option<String>,
    },
    Restore {
        spend: String,
        amount: Shown,
    },
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum Outcome {
    Account(AccountView),
    Receipt(ReceiptView),
    Refused(Problem),
}

pub fn outcome(receipt: Result<Receipt, Refusal>) -> (StatusCode, Outcome) {
    receipt.and_then(accepted).unwrap_or_else(|refusal| {
        let problem = Problem::from(refusal);
        (problem.status(), Outcome::Refused(problem))
    })
}

fn accepted(Receipt { recorded, is_new, account }: Receipt) -> Result<(StatusCode, Outcome), Refusal> {
    let mut status = if is_new { StatusCode::CREATED } else { StatusCode::OK };
    let (id, record) = match recorded {
        Recorded::Account => return Ok((status, Outcome::Account(AccountView::new(&account)))),
        Recorded::Order(lot) => (lot.order.to_string(), RecordView::Order(LotView::new(&lot))),
        Recorded::Refund(refund) => {
            let state = match refund.state {
                RefundState::Refused { refundable } => {
                    return Err(Refusal::NotRefundable { what: "order", asked: refund.amount, left: refundable });
                }
                RefundState::Waiting => {
                    status = StatusCode::ACCEPTED;
                    "waiting"
                }
                RefundState::Applied => "applied",
                RefundState::Reversed => "reversed",
            };
            let (order, amount) = (refund.order.to_string(), Shown(refund.amount));
            (refund.id.to_string(), RecordView::Refund { order, amount, kind: refund.kind, state })
        }
        Recorded::Spend(spend) => {
            let (state, spent) = match spend.state {
                SpendState::Refused(balance) => {
                    let account = account.id.name.clone();
                    return Err(Refusal::InsufficientCredit { account, balance, needed: spend.amount, sticks: true });
                }
                SpendState::Held => ("held", Amount::ZERO),
                SpendState::Released => ("released", Amount::ZERO),
                SpendState::Expired => ("expired", Amount::ZERO),
                SpendState::Spent(spent) => (if spend.is_hold { "captured" } else { "spent" }, spent),
            };
            let (amount, spent, restored) = (Shown(spend.amount), Shown(spent), Shown(spend.restored));
            let expires_at = spend.expires.map(|(_, at)| at.to_string());
            (spend.id.to_string(), RecordView::Spend { amount, state, spent, restored, expires_at })
        }
        Recorded::Restore(restore) => (
            restore.id.to_string(),
            RecordView::Restore { spend: restore.spend.to_string(), amount: Shown(restore.amount) },
        ),
    };
    let (balance, account) = (account.balance().into(), account.id.name.to_string());
    Ok((status, Outcome::Receipt(ReceiptView { id, account, record, balance })))
}

#[derive(Serialize, ToSchema)]
#[schema(as = Entry)]
pub struct EntryView {
    sequence: u64,
    at: String,
    kind: EntryKind,
    amount: Shown,
    cause: CauseView,
    /// How the totals of each lot changed.
    lots: Vec<MoveView>,
    /// After this entry.
    balance: BalanceView,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Cause)]
struct CauseView {
    order: Option<String>,
    refund: Option<String>,
    /// The id of a hold or spend.
    spend: Option<String>,
    call: Option<String>,
    restore: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Move)]
struct MoveView {
    order: String,
    granted: Shown,
    held: Shown,
    spent: Shown,
    expired: Shown,
    refunded: Shown,
}

impl EntryView {
    pub fn new(Entry { sequence, at, kind, cause, amount, moves, balance, .. }: &Entry) -> Self {
        let text = |text: &Option<Text>| text.as_ref().map(Text::to_string);
        let lot = |Move { order, granted, held, spent, lapsed, claimed }: &Move| MoveView {
            order: order.to_string(),
            granted: Shown(*granted),
            held: Shown(*held),
            spent: Shown(*spent),
            expired: Shown(*lapsed),
            refunded: Shown(*claimed),
        };
        Self {
            sequence: *sequence,
            at: at.to_string(),
            kind: *kind,
            amount: Shown(*amount),
            cause: CauseView {
                order: text(&cause.order),
                refund: text(&cause.refund),
                spend: text(&cause.spend),
                call: cause.call.map(|call| call.to_string()),
                restore: text(&cause.restore),
            },
            lots: moves.iter().map(lot).collect(),
            balance: (*balance).into(),
        }
    }
}
