//! `atmost calls list`

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;

use crate::client::{Client, Paging};
use crate::model::{Call, Page};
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
    Preparing,
    Submitting,
    Completed,
    Failed,
    Ambiguous,
    Lost,
}

pub async fn run(client: &Client, args: &Args, format: Format) -> Result<()> {
    let reply = client.list(&["calls"], &args.filter, &args.paging).await?;
    reply.print(format, |page: &Page<Call>| match page.data.as_slice() {
        [] if *args == Args::default() => "No calls yet.".to_owned(),
        [] => "No calls match.".to_owned(),
        calls => table(calls).to_string(),
    })?;
    if let (Format::Text, Some(next)) = (format, &reply.value.next) {
        output::note(format_args!("There are more: add --after {next} for the next page, or --all."));
    }
    Ok(())
}

fn table(calls: &[Call]) -> Table {
    let mut table = Table::new(&["ID", "STATE", "CREATED", "UPSTREAM", "REQUEST", "KEY"]);
    for call in calls {
        table.row([
            &call.id,
            &call.state,
            &time(call.created_at),
            &call.upstream,
            &format!("{} {}", call.request.method, shorten(&call.request.path, PATH_CHARS)),
            &or_dash(call.key.as_deref().map(|key| shorten(key, KEY_CHARS))),
        ]);
    }
    table
}
