//! `atmost approve`

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::calls::body::Body;
use super::calls::show;
use super::consent::Consent;
use crate::client::{Client, Connection};
use crate::model::{Call, id_parser};
use crate::output::{Format, Table, indent, quote, size, time};

/// The payload is held whole in order to be shown, and nobody reads more than this.
const MAX_SHOWN_BYTES: usize = 16 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The call to approve
    #[arg(value_parser = id_parser("call", "calls"))]
    id: String,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Args { id, consent, connection }: Args, format: Format) -> Result<()> {
    let client = connection.client()?;
    let confirm = match &consent.confirm {
        Some(token) => Some(token.clone()),
        None => review(&client, &id, &consent, format).await?,
    };
    let Some(confirm) = confirm else { return Ok(()) };
    client.post(&["calls", &id, "approve"], &json!({ "confirm": confirm })).await?.print(format, describe)
}

async fn review(client: &Client, id: &str, consent: &Consent, format: Format) -> Result<Option<String>> {
    let reply = client.get::<Call>(&["calls", id]).await?;
    let call = &reply.value;
    let approval = call.approval.as_ref().with_context(|| format!("{id} needs no approval"))?;
    ensure!(call.state == "awaiting_approval", "{id} does not await approval: it is {}", show::state(call));

    let mut origin = Table::fields();
    origin
        .field("Call", id)
        .field("Upstream", &call.upstream)
        .field("Tenant", &call.tenant)
        .optional_field("Key", call.key.as_ref())
        .optional_field("Subject", call.subject.as_ref())
        .optional_field("Account", call.account.as_ref())
        .field("Created", time(call.created_at))
        .optional_field("Asked again because", why_asked_again(call));
    let (payload, question) = match payload(client, id).await? {
        Some(text) => (text, "Approve it?"),
        None => (
            format!(
                "NOT SHOWN: it is binary, or over {}. To save it: atmost calls request {id} --output FILE",
                size(MAX_SHOWN_BYTES as u64)
            ),
            "Approve it, although its payload was not shown?",
        ),
    };
    // The terms come last, where a long payload cannot push them off the screen.
    let plan = format!(
        "{origin}\n\nPayload, {}\n{}\n\nApproval\n{}",
        show::body(call.request.bytes, call.request.content_type.as_deref()),
        indent(payload),
        indent(show::approval(approval))
    );
    consent.ask(&reply, plan, &approval.confirm, question, format)
}

fn why_asked_again(call: &Call) -> Option<&String> {
    call.history.iter().rfind(|event| event.event == "approval_requested")?.reason.as_ref()
}

/// The whole payload as it was written, or `None`: a part of it would pass for the whole.
async fn payload(client: &Client, id: &str) -> Result<Option<String>> {
    let bytes = Body::request(client, id).await?.start(MAX_SHOWN_BYTES + 1).await?;
    let text = str::from_utf8(&bytes).ok().filter(|text| text.len() <= MAX_SHOWN_BYTES && !text.contains('\0'));
    Ok(text.map(|text| text.lines().map(quote).collect::<Vec<_>>().join("\n")))
}

fn describe(call: &Call) -> String {
    let expiry = call.approval.as_ref().and_then(|approval| approval.expires_at);
    let until = expiry.map(|at| format!(" until {}", time(at))).unwrap_or_default();
    format!("Approved {}{until}.\nIt is now {}.", call.id, show::state(call))
}
