//! `atmost resume`

use anyhow::Result;
use serde::Deserialize;

use crate::client::Connection;
use crate::output::Format;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    connection: Connection,
}

#[derive(Deserialize)]
struct Resumed {
    resumed: bool,
}

pub async fn run(args: Args, format: Format) -> Result<()> {
    args.connection.client()?.act(&["resume"]).await?.print(format, |Resumed { resumed }| {
        if *resumed {
            "Resumed: calls are sent and credit moves again."
        } else {
            "The store was not paused, so nothing was changed. For a paused upstream, see `atmost upstreams`."
        }
    })
}
