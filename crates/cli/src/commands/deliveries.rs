//! `atmost deliveries`

use anyhow::Result;
use clap::{ArgGroup, Subcommand, ValueEnum};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::one_form;
use crate::client::{Client, Connection, Paging};
use crate::model::id_parser;
use crate::output::{self, Format, Table, count, or_dash, time};

/// The flags that choose deliveries in place of an id.
const SELECTING_MANY: [&str; 3] = ["state", "receiver", "all"];

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    list: List,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// List deliveries, newest first (the default)
    #[command(alias = "ls")]
    List(List),
    /// Deliver an event again now, or many
    Retry(Retry),
}

#[derive(clap::Args, Default, PartialEq)]
struct List {
    /// Only deliveries in this state
    #[arg(long)]
    state: Option<State>,
    #[command(flatten)]
    paging: Paging,
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("deliveries").required(true).multiple(true).arg("id").args(SELECTING_MANY))]
struct Retry {
    /// The delivery to retry
    #[arg(value_parser = id_parser("dlv", "deliveries"), conflicts_with_all = SELECTING_MANY)]
    id: Option<String>,
    /// Every rejected or exhausted delivery
    #[arg(long)]
    all: bool,
    /// Those in this state instead
    #[arg(long)]
    state: Option<State>,
    /// Only those to this receiver, as the list names it
    #[arg(long, value_name = "NAME")]
    receiver: Option<String>,
    /// Do not ask before repeating those that were delivered
    #[arg(long, short)]
    yes: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
enum State {
    /// Waiting for its next attempt
    Pending,
    /// The receiver took it
    Delivered,
    /// The receiver refused it with a 4xx
    Rejected,
    /// Every retry failed
    Exhausted,
}

#[derive(Deserialize)]
struct Delivery {
    id: String,
    event: String,
    r#type: String,
    receiver: String,
    url: Option<String>,
    state: String,
    attempts: u32,
    next_attempt_at: Option<Timestamp>,
    last_attempt_at: Option<Timestamp>,
    last_status: Option<u16>,
    last_error: Option<String>,
}

pub async fn run(Args { command, list, connection }: Args, format: Format) -> Result<()> {
    one_form("deliveries", "filters or a subcommand", &[command.is_some(), list != List::default()])?;
    let client = connection.client()?;
    match command.unwrap_or(Command::List(list)) {
        Command::List(List { state, paging }) => {
            let if_empty = if state.is_some() { "No deliveries match." } else { "No deliveries." };
            client.list(&["deliveries"], &[("state", state)], &paging).await?.print_page(format, if_empty, table)
        }
        Command::Retry(Retry { id: Some(id), .. }) => retry_one(&client, &id, format).await,
        Command::Retry(retry) => retry_many(&client, &retry, format).await,
    }
}

fn table(deliveries: &[Delivery]) -> Table {
    let mut table = Table::new(&["ID", "STATE", "EVENT", "TYPE", "RECEIVER", "ATTEMPTS", "LAST", "NEXT", "RESULT"]);
    for delivery in deliveries {
        table.row([
            &delivery.id,
            &delivery.state,
            &delivery.event,
            &delivery.r#type,
            &delivery.receiver,
            &delivery.attempts.to_string(),
            &or_dash(delivery.last_attempt_at.map(time)),
            &or_dash(delivery.next_attempt_at.map(time)),
            &delivery.last_error.clone().unwrap_or_else(|| or_dash(delivery.last_status)),
        ]);
    }
    table
}

async fn retry_one(client: &Client, id: &str, format: Format) -> Result<()> {
    client.act(&["deliveries", id, "retry"]).await?.print(format, |Delivery { event, receiver, url, .. }| match url {
        Some(url) => format!("Queued {event} for {url}."),
        None => format!("Queued {event}, but its receiver {receiver} is no longer configured."),
    })
}

async fn retry_many(client: &Client, Retry { state, receiver, yes, .. }: &Retry, format: Format) -> Result<()> {
    #[derive(Deserialize)]
    struct Retried {
        count: u64,
    }

    if *state == Some(State::Delivered) && !yes {
        output::confirm("Send again every event that has already been delivered?")?;
    }
    let retried = client.post(&["deliveries", "retry"], &json!({ "state": state, "receiver": receiver })).await?;
    retried.print(format, |retried: &Retried| match retried.count {
        0 => "No deliveries match.".to_owned(),
        n => format!("Queued {}.", count(n, "delivery")),
    })
}
