//! `atmost calls list`

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;

use crate::client::{Client, Paging};
use crate::model::Call;
use crate::output::{self, Format, Table, or_dash, shorten, time};

/// Wide enough for a UUID, the usual idempotency key.
const KEY_CHARS: usize = 36;
const PATH_CHARS: usize = 48;

#[derive(clap::Args, Default, PartialEq)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    paging: Paging,
}

#[derive(clap::Args, Default, PartialEq, Serialize)]
struct Filter {
    /// Only calls in this state
    #[arg(long)]
    state: Option<State>,
    /// Only calls to this upstream
    #[arg(long, value_name = "NAME")]
    upstream: Option<String>,
    /// Only this tenant's calls
    #[arg(long)]
    tenant: Option<String>,
    /// Only calls about this subject
    #[arg(long)]
    subject: Option<String>,
    /// Only calls that this account pays for
    #[arg(long)]
    account: Option<String>,
    /// Only calls made with this Idempotency-Key
    #[arg(long, value_name = "KEY")]
    #[serde(rename = "key")]
    idempotency_key: Option<String>,
}

#[derive(Clone, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
enum State {
    #[value(name = "awaiting_approval", alias = "awaiting-approval")]
    AwaitingApproval,
    Denied,
    Preparing,
    Submitting,
    Completed,
    Failed,
    Ambiguous,
    Lost,
}

pub async fn run(client: &Client, args: &Args, format: Format) -> Result<()> {
    let if_empty = if *args == Args::default() { "No calls yet." } else { "No calls match." };
    let calls = client.list(&["calls"], &args.filter, &args.paging).await?;
    calls.print_page(format, if_empty, table)?;
    if format == Format::Text && calls.value.data.iter().any(|call| call.state == "awaiting_approval") {
        output::note("`atmost approve ID` shows what a call would send, and asks; `atmost deny ID` refuses it.");
    }
    Ok(())
}

fn table(calls: &[Call]) -> Table {
    let mut table = Table::new(&[
        "ID", "STATE", "CREATED", "UPSTREAM", "REQUEST", "KEY", "ACCOUNT", "HELD", "CHARGED", "FLAGS", "RECOVERY",
    ]);
    for call in calls {
        table.row([
            &call.id,
            &call.state,
            &time(call.created_at),
            &call.upstream,
            &format!("{} {}", call.request.method, shorten(&call.request.path, PATH_CHARS)),
            &or_dash(call.key.as_deref().map(|key| shorten(key, KEY_CHARS))),
            &or_dash(call.account.as_ref()),
            &or_dash(call.held.as_ref()),
            &or_dash(call.charged.as_ref()),
            &or_dash((!call.flags.is_empty()).then(|| call.flags.join(","))),
            &or_dash(call.next_recovery_at.map(time)),
        ]);
    }
    table.align_right(7..9);
    // Calls without a price would only be trailed by dashes.
    if calls.iter().all(|call| call.account.is_none() && call.flags.is_empty()) {
        table.hide(6..10);
    }
    if calls.iter().all(|call| call.next_recovery_at.is_none()) {
        table.hide(10..11);
    }
    table
}
