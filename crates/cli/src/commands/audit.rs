//! `atmost audit`

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Deserialize;

use crate::client::Connection;
use crate::output::{Format, Table, count};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    connection: Connection,
}

#[derive(Deserialize)]
struct Progress {
    entries: u64,
    of: u64,
}

#[derive(Deserialize)]
struct Report {
    ok: bool,
    problems: Vec<Problem>,
    accounts: u64,
    entries: u64,
}

#[derive(Deserialize)]
struct Problem {
    tenant: String,
    account: String,
    message: String,
}

pub async fn run(args: Args, format: Format) -> Result<()> {
    let client = args.connection.client()?;
    // It is drawn on stderr, and only if that is a terminal.
    let style = ProgressStyle::with_template("Auditing {wide_bar} {human_pos}/{human_len} entries, {eta} left")?;
    let bar = ProgressBar::no_length().with_style(style);
    let report = client.follow(&["audit"], |Progress { entries, of }| {
        // Entries that are written meanwhile are audited too.
        bar.set_length(of.max(entries));
        bar.set_position(entries);
    });
    let report = report.await;
    bar.finish_and_clear();

    let report = report?;
    let printed = report.print(format, describe);
    // A closed pipe must not turn a failed audit into a success.
    ensure!(report.value.ok, "the audit failed, with {} listed", count(report.value.problems.len() as u64, "problem"));
    printed
}

fn describe(report: &Report) -> String {
    let checked = format!("Checked {} of {}", count(report.entries, "entry"), count(report.accounts, "account"));
    if report.ok {
        return format!("{checked}, and found no problem.");
    }
    let mut table = Table::new(&["TENANT", "ACCOUNT", "PROBLEM"]);
    for Problem { tenant, account, message } in &report.problems {
        table.row([tenant, account, message]);
    }
    format!("{checked}.\n\n{table}")
}
