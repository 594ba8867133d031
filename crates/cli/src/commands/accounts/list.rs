//! `atmost accounts list`

use anyhow::Result;

use crate::client::{Client, Paging};
use crate::model::{Account, Balance};
use crate::output::{Format, Table};

pub async fn run(client: &Client, paging: &Paging, format: Format) -> Result<()> {
    client.list(&["accounts"], &(), paging).await?.print_page(format, "No accounts.", table)
}

fn table(accounts: &[Account]) -> Table {
    let mut table = Table::new(&["ACCOUNT", "STATE", "AVAILABLE", "PROCESSING", "TOTAL", "DEBT"]);
    for account in accounts {
        let Balance { available, processing, total, debt } = &account.balance;
        table.row([&account.account, super::show::state(account), available, processing, total, debt]);
    }
    table.align_right(2..6);
    table
}
