//! `atmost accounts erase`

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::client::Client;
use crate::model::Account;
use crate::output::{self, Format, count};

#[derive(Deserialize)]
struct Erased {
    erased: u64,
    running: u64,
}

pub async fn run(client: &Client, name: &str, yes: bool, format: Format) -> Result<()> {
    if !yes {
        // Another tenant may have an account of the same name, so the question says which is meant.
        let Account { tenant, .. } = client.get(&["accounts", name]).await?.value;
        output::confirm(&format!("Erase the bodies of every call of account {name} in tenant {tenant} for good?"))?;
    }
    let reply = client.act::<Erased>(&["accounts", name, "erase"]).await?;
    let printed =
        reply.print(format, |done| format!("Erased the bodies of {} of account {name}.", count(done.erased, "call")));
    let running = reply.value.running;
    ensure!(running == 0, "{} had not ended, and could not be erased; run this again later", count(running, "call"));
    printed
}
