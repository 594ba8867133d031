//! `atmost subject`

use anyhow::Result;
use serde::Deserialize;

use super::dependents::{self, Dependent};
use super::repurchase::Repurchase;
use crate::client::Connection;
use crate::output::{Format, Table, count, indent, time};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    subject: Named,
    #[command(flatten)]
    connection: Connection,
}

/// The arguments that name one subject.
#[derive(clap::Args)]
pub struct Named {
    /// As in Atmost-Subject but not percent-encoded, or the id of a call that named none
    #[arg(value_name = "SUBJECT")]
    pub name: String,
    /// Whose subject is meant [default: the key's tenant]
    #[arg(long)]
    pub tenant: Option<String>,
}

#[derive(Deserialize)]
struct Subject {
    subject: String,
    generation: u32,
    pending: u64,
    repurchases: Vec<Repurchase>,
    dependents: Vec<Dependent>,
}

pub async fn run(Args { subject, connection }: Args, format: Format) -> Result<()> {
    let client = connection.client()?.for_tenant(subject.tenant.as_deref());
    client.get(&["subjects", &subject.name]).await?.print(format, describe)
}

fn describe(subject: &Subject) -> String {
    let mut overview = Table::fields();
    overview
        .field("Subject", &subject.subject)
        .field("Generation", subject.generation)
        .optional_field("Yet to complete", (subject.pending > 0).then(|| count(subject.pending, "call")));
    let mut sections = vec![overview.to_string()];
    if !subject.repurchases.is_empty() {
        sections.push(format!("Repurchases\n{}", indent(repurchases(&subject.repurchases))));
    }
    if !subject.dependents.is_empty() {
        let mut table = dependents::table(&subject.dependents);
        table.hide(0..1);
        sections.push(format!("Dependents\n{}", indent(table)));
    }
    sections.join("\n\n")
}

fn repurchases(repurchases: &[Repurchase]) -> Table {
    let mut table = Table::new(&["GENERATION", "AT", "CALLS", "BY", "REASON"]);
    for Repurchase { generation, at, calls, actor, reason, .. } in repurchases {
        table.row([&generation.to_string(), &time(*at), &calls.len().to_string(), actor, reason]);
    }
    table
}
