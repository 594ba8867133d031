//! `atmost accounts grant`, `refund` and `reverse`
//!
//! No id is made up here: with the user's own, a command that is run twice moves credit once.

use anyhow::Result;
use clap::ValueEnum;
use jiff::Timestamp;
use reqwest::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::client::{Client, Reply};
use crate::model::Balance;
use crate::output::Format;
use crate::when;

#[derive(clap::Args)]
pub struct Grant {
    /// The account
    name: String,
    /// How much credit, with up to six decimal places
    #[arg(allow_negative_numbers = true)]
    amount: String,
    /// Your id for the order, such as the payment's; it grants credit only once
    #[arg(long, value_name = "ID")]
    order: String,
    /// Whether the credit was bought or given
    #[arg(long, value_enum, default_value_t = LotKind::Paid)]
    kind: LotKind,
    /// Lots with lower numbers are spent first
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    /// When what is left of it lapses: 2027-01-02T15:04:05Z, or 2027-01-02 (its start, in UTC) [default: never]
    #[arg(long, value_name = "TIME", value_parser = when::exact)]
    expires_at: Option<Timestamp>,
}

#[derive(Clone, ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
enum LotKind {
    Paid,
    Promo,
}

#[derive(clap::Args)]
pub struct RefundId {
    /// The account
    name: String,
    /// The order that granted the credit
    #[arg(long, value_name = "ID")]
    order: String,
    /// Your id for the refund; it takes credit back only once
    #[arg(long)]
    id: String,
}

#[derive(clap::Args)]
pub struct Refund {
    #[command(flatten)]
    refund: RefundId,
    /// How much credit
    #[arg(allow_negative_numbers = true)]
    amount: String,
    /// Whether the money has moved yet
    #[arg(long, value_enum, default_value_t = RefundKind::Requested)]
    kind: RefundKind,
}

#[derive(Clone, ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
enum RefundKind {
    /// Not yet: refused unless the order has that much available
    Requested,
    /// It is gone, as in a chargeback: credit that was already spent becomes debt
    Reported,
}

#[derive(Deserialize)]
struct Receipt {
    account: String,
    amount: String,
    state: Option<String>,
    balance: Balance,
}

pub async fn grant(client: &Client, grant: &Grant, format: Format) -> Result<()> {
    let Grant { name, amount, order, kind, priority, expires_at } = grant;
    let body = json!({ "amount": amount, "kind": kind, "priority": priority, "expires_at": expires_at });
    let reply: Reply<Receipt> = client.put(&["accounts", name, "orders", order], &body).await?;
    let amount = &reply.value.amount;
    let done = match reply.status {
        StatusCode::CREATED => format!("Granted {amount} for order {order}."),
        _ => format!("Order {order} had already granted {amount}, so nothing changed."),
    };
    print(&reply, &done, format)
}

pub async fn refund(client: &Client, Refund { refund, amount, kind }: &Refund, format: Format) -> Result<()> {
    let RefundId { name, order, id } = refund;
    let body = json!({ "amount": amount, "kind": kind });
    let reply: Reply<Receipt> = client.put(&["accounts", name, "orders", order, "refunds", id], &body).await?;
    let amount = &reply.value.amount;
    let done = match (reply.status, &reply.value.state) {
        (StatusCode::CREATED, _) => format!("Applied refund {id} of {amount} to order {order}."),
        (StatusCode::ACCEPTED, _) => format!(
            "There is no order {order} yet, so refund {id} waits for it. If that is a mistake, `atmost accounts reverse` withdraws it."
        ),
        (_, state) => {
            format!("Refund {id} had already been {}, so nothing changed.", state.as_deref().unwrap_or("made"))
        }
    };
    print(&reply, &done, format)
}

pub async fn reverse(client: &Client, RefundId { name, order, id }: &RefundId, format: Format) -> Result<()> {
    let reply: Reply<Receipt> = client.act(&["accounts", name, "orders", order, "refunds", id, "reverse"]).await?;
    print(&reply, &format!("Refund {id} of {} is reversed.", reply.value.amount), format)
}

fn print(reply: &Reply<Receipt>, done: &str, format: Format) -> Result<()> {
    reply.print(format, |Receipt { account, balance: Balance { available, processing, debt, .. }, .. }| {
        format!("{done}\nAccount {account} has {available} available, {processing} processing and {debt} of debt.")
    })
}
