//! `atmost upstreams`

use anyhow::Result;
use clap::Subcommand;
use jiff::Timestamp;
use serde::Deserialize;

use crate::client::Connection;
use crate::model::Page;
use crate::output::{Format, Table, or_dash, shell_word, time};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// List upstreams, and whether each is paused (the default)
    #[command(alias = "ls")]
    List,
    /// Send nothing to an upstream until it is resumed; replays go on
    Pause {
        /// The upstream
        name: String,
    },
    /// End a pause, whether an operator or a run of ambiguous calls began it
    Resume {
        /// The upstream
        name: String,
    },
}

#[derive(Deserialize)]
struct Upstream {
    name: String,
    url: String,
    paused: bool,
    paused_at: Option<Timestamp>,
    paused_by: Option<String>,
    next_probe_at: Option<Timestamp>,
    ambiguous_in_a_row: u32,
    pause_after: u32,
}

pub async fn run(Args { command, connection }: Args, format: Format) -> Result<()> {
    let client = connection.client()?;
    match command.unwrap_or(Command::List) {
        Command::List => client.get::<Page<_>>(&["upstreams"]).await?.print_page(format, "No upstreams.", table),
        Command::Pause { name } => client.act(&["upstreams", &name, "pause"]).await?.print(format, describe),
        Command::Resume { name } => client.act(&["upstreams", &name, "resume"]).await?.print(format, describe),
    }
}

fn describe(Upstream { name, paused, .. }: &Upstream) -> String {
    if *paused {
        let resume = format!("atmost upstreams resume {}", shell_word(name));
        format!("{name} is paused: stored answers are replayed, and nothing is sent until `{resume}`.")
    } else {
        format!("{name} is active.")
    }
}

fn table(upstreams: &[Upstream]) -> Table {
    let mut table = Table::new(&["NAME", "STATE", "URL", "AMBIGUOUS", "SINCE", "PROBE", "BY"]);
    for upstream in upstreams {
        table.row([
            upstream.name.as_str(),
            if upstream.paused { "paused" } else { "active" },
            &upstream.url,
            &match upstream.pause_after {
                0 => "-".to_owned(),
                limit => format!("{}/{limit}", upstream.ambiguous_in_a_row),
            },
            &or_dash(upstream.paused_at.map(time)),
            &or_dash(upstream.next_probe_at.map(time)),
            upstream.paused_by.as_deref().unwrap_or(if upstream.paused { "itself" } else { "-" }),
        ]);
    }
    if !upstreams.iter().any(|upstream| upstream.paused) {
        table.hide(4..7);
    }
    table
}
