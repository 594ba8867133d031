//! `atmost accounts`

mod erase;
mod list;
mod orders;
mod settings;
mod show;
mod statement;

use anyhow::Result;
use clap::Subcommand;
use jiff::Timestamp;

use super::one_form;
use crate::client::{Connection, Paging};
use crate::output::Format;
use crate::when;

#[derive(clap::Args)]
#[command(
    override_usage = "atmost accounts [OPTIONS]\n       atmost accounts <NAME> [--at <TIME>]\n       atmost accounts <COMMAND>"
)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// An account to show
    name: Option<String>,
    /// With a name: its balance at this past time
    #[arg(long, value_name = "TIME", value_parser = when::past, requires = "name")]
    at: Option<Timestamp>,
    /// Whose accounts are meant [default: the key's tenant]
    #[arg(long, global = true)]
    tenant: Option<String>,
    #[command(flatten)]
    paging: Paging,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// List accounts by name, with their balances (the default)
    #[command(alias = "ls")]
    List(Paging),
    /// Show an account's balance and lots
    #[command(alias = "get")]
    Show(show::Args),
    /// Print an account's whole history, oldest first
    Statement(statement::Args),
    /// Grant an order's credit, making the account if need be
    Grant(orders::Grant),
    /// Take back credit that an order granted
    Refund(orders::Refund),
    /// Undo a refund
    Reverse(orders::RefundId),
    /// Set the total below which `credit.low` is raised
    LowBalance(settings::LowBalance),
    /// Close an account that has no credit left, so that it cannot spend
    Close {
        /// The account
        name: String,
    },
    /// Let a closed account spend again
    Reopen {
        /// The account
        name: String,
    },
    /// Erase the stored bodies of an account's calls; its history of credit stays
    Erase {
        /// The account
        name: String,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

pub async fn run(Args { command, name, at, tenant, paging, connection }: Args, format: Format) -> Result<()> {
    let given = [command.is_some(), name.is_some(), paging != Paging::default()];
    one_form("accounts", "paging flags, a name or a subcommand", &given)?;

    let client = connection.client()?.for_tenant(tenant.as_deref());
    match command.or(name.map(|name| Command::Show(show::Args { name, at }))).unwrap_or(Command::List(paging)) {
        Command::List(paging) => list::run(&client, &paging, format).await,
        Command::Show(args) => show::run(&client, &args, format).await,
        Command::Statement(args) => statement::run(&client, &args, format).await,
        Command::Grant(args) => orders::grant(&client, &args, format).await,
        Command::Refund(args) => orders::refund(&client, &args, format).await,
        Command::Reverse(args) => orders::reverse(&client, &args, format).await,
        Command::LowBalance(args) => settings::set_low_balance(&client, &args, format).await,
        Command::Close { name } => settings::close(&client, &name, format).await,
        Command::Reopen { name } => settings::reopen(&client, &name, format).await,
        Command::Erase { name, yes } => erase::run(&client, &name, yes, format).await,
    }
}
