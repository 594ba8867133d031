//! `atmost deny`

use anyhow::Result;
use serde_json::json;

use super::resolve;
use crate::client::Connection;
use crate::model::id_parser;
use crate::output::Format;

#[derive(clap::Args)]
pub struct Args {
    /// The call to deny
    #[arg(value_parser = id_parser("call", "calls"))]
    id: String,
    /// Why; the caller is told, and it is kept in the call's history
    #[arg(long, value_name = "TEXT")]
    reason: String,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Args { id, reason, connection }: Args, format: Format) -> Result<()> {
    let denied = connection.client()?.post(&["calls", &id, "deny"], &json!({ "reason": reason })).await?;
    denied.print(format, resolve::describe)
}
