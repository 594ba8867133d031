//! `atmost repurchase`

use anyhow::Result;
use jiff::Timestamp;
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::json;

use super::consent::Consent;
use super::subject::Named;
use crate::client::Connection;
use crate::output::{Format, count, indent, time};

/// A recording may have thousands of chunks, whose ids would push the warning off the screen.
const MAX_LISTED_CALLS: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    subject: Named,
    /// Why it is worth paying again; kept with the subject for ever
    #[arg(long, value_name = "TEXT", required_unless_present = "dry_run")]
    reason: Option<String>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Deserialize)]
struct Preview {
    message: String,
    calls: Vec<String>,
    confirm: String,
}

#[derive(Deserialize)]
pub struct Repurchase {
    subject: String,
    pub generation: u32,
    pub at: Timestamp,
    pub actor: String,
    pub reason: String,
    pub calls: Vec<String>,
}

pub async fn run(Args { subject, reason, consent, connection }: Args, format: Format) -> Result<()> {
    let client = connection.client()?.for_tenant(subject.tenant.as_deref());
    let path = ["subjects", &subject.name, "repurchase"];
    let confirm = match &consent.confirm {
        Some(token) => Some(token.clone()),
        None => {
            let preview = client.get::<Preview>(&path).await?;
            consent.ask(&preview, preview.value.plan(), &preview.value.confirm, "Buy it again?", format)?
        }
    };
    let Some(confirm) = confirm else { return Ok(()) };

    let made = client.post(&path, &json!({ "confirm": confirm, "reason": reason })).await?;
    made.print(format, |Repurchase { subject, generation, at, calls, .. }| match made.status {
        StatusCode::CREATED => format!(
            "{subject} is now at generation {generation}: {} will be bought again when next requested.",
            count(calls.len() as u64, "call")
        ),
        _ => format!("That preview made generation {generation} of {subject} at {}; nothing was changed.", time(*at)),
    })
}

impl Preview {
    fn plan(&self) -> String {
        let mut lines: Vec<_> = self.calls.iter().take(MAX_LISTED_CALLS).cloned().collect();
        let unlisted = self.calls.len() - lines.len();
        lines.extend((unlisted > 0).then(|| format!("and {unlisted} more, which --dry-run --json lists")));
        format!("{}\n{}", self.message, indent(lines.join("\n")))
    }
}
