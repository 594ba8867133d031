//! `atmost accounts low-balance`, `close` and `reopen`

use anyhow::Result;
use serde_json::json;

use crate::client::Client;
use crate::model::Account;
use crate::output::Format;

#[derive(clap::Args)]
pub struct LowBalance {
    /// The account
    name: String,
    /// The threshold, or `off`
    #[arg(allow_negative_numbers = true)]
    amount: String,
}

pub async fn set_low_balance(client: &Client, LowBalance { name, amount }: &LowBalance, format: Format) -> Result<()> {
    let settings = json!({ "low_balance": (amount != "off").then_some(amount) });
    client.patch::<Account>(&["accounts", name], &settings).await?.print(format, |account| match &account.low_balance {
        Some(threshold) => format!("Account {name} raises credit.low when its total falls below {threshold}."),
        None => format!("Account {name} does not raise credit.low."),
    })
}

pub async fn close(client: &Client, name: &str, format: Format) -> Result<()> {
    client.act::<Account>(&["accounts", name, "close"]).await?.print(format, |account| {
        match account.balance.debt.as_str() {
            "0" => format!("Account {name} is closed."),
            debt => format!("Account {name} is closed, with a debt of {debt}."),
        }
    })
}

pub async fn reopen(client: &Client, name: &str, format: Format) -> Result<()> {
    client.act::<Account>(&["accounts", name, "reopen"]).await?.print(format, |_| format!("Account {name} is open."))
}
