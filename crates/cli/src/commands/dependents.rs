//! `atmost dependents`

use anyhow::Result;
use serde::Deserialize;

use crate::client::{Connection, Paging};
use crate::output::{Format, Table};

#[derive(clap::Args)]
pub struct Args {
    /// Only those that a repurchase has outdated
    #[arg(long)]
    stale: bool,
    /// Whose subjects are meant [default: the key's tenant]
    #[arg(long)]
    tenant: Option<String>,
    #[command(flatten)]
    paging: Paging,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Deserialize)]
pub struct Dependent {
    subject: String,
    name: String,
    generation: u32,
    stale: bool,
}

pub async fn run(Args { stale, tenant, paging, connection }: Args, format: Format) -> Result<()> {
    let client = connection.client()?.for_tenant(tenant.as_deref());
    let if_empty = if stale { "No dependents are stale." } else { "No dependents." };
    let dependents = client.list(&["dependents"], &[("stale", stale.then_some(true))], &paging).await?;
    dependents.print_page(format, if_empty, table)
}

pub fn table(dependents: &[Dependent]) -> Table {
    let mut table = Table::new(&["SUBJECT", "DEPENDENT", "GENERATION", "STATE"]);
    for Dependent { subject, name, generation, stale } in dependents {
        table.row([subject.as_str(), name, &generation.to_string(), if *stale { "stale" } else { "current" }]);
    }
    table
}
