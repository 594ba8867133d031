//! `atmost resolve`

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::ArgGroup;
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::calls::show;
use crate::client::{Client, Connection, Reply};
use crate::model::{Call, id_parser};
use crate::output::{self, Format, Table, count, indent, time};
use crate::when;

/// What fits in the API's 16 MiB once it is in base64.
const MAX_ANSWER_BYTES: u64 = 12_000_000;
/// The flags that choose calls in place of an id.
const SELECTING_MANY: [&str; 4] = ["upstream", "since", "until", "all"];

#[derive(clap::Args)]
#[command(
    override_usage = "atmost resolve <ID> <VERDICT> --reason <TEXT>\n       \
                      atmost resolve <--upstream|--since|--until|--all> <VERDICT> --reason <TEXT>",
    group = ArgGroup::new("calls").required(true).multiple(true).arg("id").args(SELECTING_MANY)
)]
pub struct Args {
    /// The call to end
    #[arg(value_parser = id_parser("call", "calls"), conflicts_with_all = SELECTING_MANY, conflicts_with = "dry_run")]
    id: Option<String>,
    /// How you know; kept in the call's history
    #[arg(long, value_name = "TEXT")]
    reason: String,
    /// Let the next request for the call buy it once more
    #[arg(long, conflicts_with_all = ["not_billed", "completed"])]
    allow_paid_rerun: bool,
    /// The attempt that you looked into; refused if there has been another since [default: the latest]
    #[arg(long, value_name = "N", conflicts_with_all = SELECTING_MANY)]
    attempt: Option<u32>,
    #[command(flatten)]
    verdict: Verdict,
    #[command(flatten)]
    answer: AnswerFlags,
    #[command(flatten)]
    bulk: Bulk,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
#[command(next_help_heading = "Verdict")]
struct Verdict {
    /// The provider did not bill it: the call fails, and may be sent again
    #[arg(long)]
    not_billed: bool,
    /// The provider billed it, and the answer is gone
    #[arg(long)]
    billed_lost: bool,
    /// Nobody will find out: the call counts as lost
    #[arg(long)]
    write_off: bool,
    /// The provider answered, and FILE (or - for stdin) holds the body that callers will get
    #[arg(long, value_name = "FILE", conflicts_with_all = SELECTING_MANY)]
    completed: Option<PathBuf>,
}

#[derive(clap::Args)]
#[group(conflicts_with_all = ["not_billed", "billed_lost", "write_off"])]
#[command(next_help_heading = "With --completed")]
struct AnswerFlags {
    /// The answer's HTTP status, a 2xx
    #[arg(long, default_value_t = 200)]
    status: u16,
    /// The answer's media type [default: JSON, text or binary, by its content]
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Many calls at once")]
struct Bulk {
    #[command(flatten)]
    filter: Filter,
    /// Every ambiguous call
    #[arg(long)]
    all: bool,
    /// Only show the preview
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// Do not ask after the preview
    #[arg(long, short)]
    yes: bool,
}

#[derive(clap::Args, Serialize)]
struct Filter {
    /// Ambiguous calls to this upstream
    #[arg(long, value_name = "NAME")]
    #[serde(skip_serializing_if = "Option::is_none")]
    upstream: Option<String>,
    /// Ambiguous calls last sent at or after this time: 2027-01-02T15:04:05Z, 2027-01-02 (UTC), or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = when::past)]
    #[serde(skip_serializing_if = "Option::is_none")]
    since: Option<Timestamp>,
    /// Ambiguous calls last sent at or before this time
    #[arg(long, value_name = "TIME", value_parser = when::past)]
    #[serde(skip_serializing_if = "Option::is_none")]
    until: Option<Timestamp>,
}

/// What an operator found out, as the API takes it for one call or for many.
#[derive(Serialize)]
pub struct Decision {
    #[serde(flatten)]
    pub outcome: Outcome,
    pub reason: String,
    pub allow_paid_rerun: bool,
}

#[derive(Serialize)]
#[serde(tag = "outcome", content = "response", rename_all = "snake_case")]
pub enum Outcome {
    NotBilled,
    BilledLost,
    WrittenOff,
    Completed(Answer),
}

/// An answer recovered by hand. It travels as base64 so that callers get these very bytes.
#[derive(Serialize)]
pub struct Answer {
    status: u16,
    content_type: String,
    body_base64: String,
}

pub async fn run(args: Args, format: Format) -> Result<()> {
    let client = args.connection.client()?;
    let outcome = args.verdict.outcome(args.answer)?;
    let decision = Decision { outcome, reason: args.reason, allow_paid_rerun: args.allow_paid_rerun };
    match args.id {
        Some(id) => resolve_one(&client, &id, args.attempt, &decision).await?.print(format, describe),
        None => resolve_many(&client, &args.bulk, &decision, format).await,
    }
}

pub async fn resolve_one(client: &Client, id: &str, attempt: Option<u32>, decision: &Decision) -> Result<Reply<Call>> {
    #[derive(Serialize)]
    struct Request<'a> {
        attempt: u32,
        #[serde(flatten)]
        decision: &'a Decision,
    }

    let attempt = match attempt {
        Some(number) => number,
        None => {
            let call: Call = client.get(&["calls", id]).await?.value;
            let latest = call.attempts.last();
            latest.with_context(|| format!("{id} has never been sent, so there is nothing to resolve"))?.number
        }
    };
    client.post(&["calls", id, "resolve"], &Request { attempt, decision }).await
}

pub fn describe(call: &Call) -> String {
    let credit = match (&call.account, &call.charged) {
        (Some(account), Some(charged)) => format!("\nAccount {account} was charged {charged}."),
        (Some(account), None) if call.held.is_none() => {
            format!("\nIt holds no credit of account {account}, which was not charged.")
        }
        _ => String::new(),
    };
    format!("{} is now {}.{credit}", call.id, show::state(call))
}

async fn resolve_many(client: &Client, bulk: &Bulk, decision: &Decision, format: Format) -> Result<()> {
    #[derive(Serialize)]
    struct Request<'a> {
        filter: &'a Filter,
        #[serde(flatten)]
        decision: &'a Decision,
        #[serde(skip_serializing_if = "Option::is_none")]
        confirm: Option<&'a str>,
    }

    let request = Request { filter: &bulk.filter, decision, confirm: None };
    let preview: Reply<Matched> = client.post(&["calls", "resolve"], &request).await?;
    let plan = preview.value.plan(&bulk.filter, decision);
    if bulk.dry_run || preview.value.count == 0 {
        return preview.print(format, |_| plan);
    }
    output::note(plan);
    if !bulk.yes {
        output::confirm("Go ahead?")?;
    }

    let request = Request { confirm: preview.value.confirm.as_deref(), ..request };
    let resolved: Reply<Matched> = client.post(&["calls", "resolve"], &request).await?;
    resolved.print(format, |resolved| format!("Resolved {}.", count(resolved.count, "call")))
}

/// The calls that a filter matched, and for a preview the token that confirms exactly those.
#[derive(Deserialize)]
struct Matched {
    count: u64,
    held: String,
    confirm: Option<String>,
}

impl Matched {
    fn plan(&self, filter: &Filter, decision: &Decision) -> String {
        if self.count == 0 {
            return "No ambiguous calls match.".to_owned();
        }
        let mut table = Table::fields();
        table
            .field("Upstream", filter.upstream.as_deref().unwrap_or("any"))
            .optional_field("Since", filter.since.map(time))
            .optional_field("Until", filter.until.map(time))
            .field("Verdict", decision.outcome.name())
            .field("Afterwards", decision.consequence())
            .optional_field(
                "Credit held",
                (self.held != "0").then(|| format!("{}, {}", self.held, decision.effect_on_credit())),
            );
        format!("This would resolve {}.\n{}", count(self.count, "ambiguous call"), indent(table))
    }
}

impl Decision {
    fn consequence(&self) -> &'static str {
        match (&self.outcome, self.allow_paid_rerun) {
            (Outcome::NotBilled, _) => "each is sent again when next requested; any that was billed is paid twice",
            (Outcome::BilledLost | Outcome::WrittenOff, true) => "each is bought once more when next requested",
            (Outcome::BilledLost | Outcome::WrittenOff, false) => "each is lost, and none is sent again",
            (Outcome::Completed(_), _) => "callers get the answer given",
        }
    }

    fn effect_on_credit(&self) -> &'static str {
        match (&self.outcome, self.allow_paid_rerun) {
            (Outcome::NotBilled, _) | (_, true) => "released to the accounts; a call that is sent again holds anew",
            (Outcome::BilledLost | Outcome::WrittenOff, false) => {
                "released to the accounts; whatever the provider billed is your cost"
            }
            (Outcome::Completed(_), false) => "charged at each call's price",
        }
    }
}

impl Outcome {
    fn name(&self) -> &'static str {
        match self {
            Self::NotBilled => "not billed",
            Self::BilledLost => "billed, answer lost",
            Self::WrittenOff => "written off",
            Self::Completed(_) => "completed",
        }
    }
}

impl Verdict {
    fn outcome(self, flags: AnswerFlags) -> Result<Outcome> {
        Ok(match self {
            Self { completed: Some(file), .. } => {
                Outcome::Completed(Answer::new(flags.status, flags.content_type, &read_answer(&file)?))
            }
            Self { not_billed: true, .. } => Outcome::NotBilled,
            Self { billed_lost: true, .. } => Outcome::BilledLost,
            Self { write_off: true, .. } => Outcome::WrittenOff,
            Self { .. } => unreachable!("clap requires one verdict"),
        })
    }
}

impl Answer {
    pub fn new(status: u16, content_type: Option<String>, body: &[u8]) -> Self {
        let content_type = content_type.unwrap_or_else(|| guess_content_type(body).to_owned());
        Self { status, content_type, body_base64: BASE64_STANDARD.encode(body) }
    }
}

fn guess_content_type(body: &[u8]) -> &'static str {
    match output::as_text(body) {
        Some(text) if serde_json::from_str::<IgnoredAny>(text).is_ok() => "application/json",
        Some(_) => "text/plain; charset=utf-8",
        None => "application/octet-stream",
    }
}

fn read_answer(file: &Path) -> Result<Vec<u8>> {
    let cannot_read = || format!("cannot read the answer from {}", file.display());
    let source: Box<dyn Read> =
        if file == "-" { Box::new(io::stdin()) } else { Box::new(File::open(file).with_context(cannot_read)?) };
    let mut body = Vec::new();
    source.take(MAX_ANSWER_BYTES + 1).read_to_end(&mut body).with_context(cannot_read)?;
    ensure!(
        body.len() as u64 <= MAX_ANSWER_BYTES,
        "the answer is over the API's limit of 12 MB; hand it to the caller yourself, and use --billed-lost"
    );
    Ok(body)
}
