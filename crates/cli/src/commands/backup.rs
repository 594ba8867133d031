//! `atmost backup`

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use crate::client::{Client, Connection};
use crate::output::{self, Format, size};

#[derive(clap::Args)]
pub struct Args {
    /// Where to write the snapshot
    file: PathBuf,
    /// Replace FILE if it exists
    #[arg(long, short)]
    force: bool,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Args { file, force, connection }: Args, format: Format) -> Result<()> {
    let name = file.display();
    ensure!(!file.is_dir(), "{name} is a folder; name a file in it");
    ensure!(force || file.symlink_metadata().is_err(), "{name} exists; choose another name, or pass --force");
    let client = connection.client()?.patient()?;

    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let bar = output::progress("Backing up {wide_bar} {bytes}/{total_bytes}, {eta} left")?;
    // Dropping the download removes its temporary file, which death by a signal would not.
    let bytes = tokio::select! {
        bytes = download(&client, &file, force, &bar) => bytes?,
        _ = interrupt.recv() => bail!("interrupted, so {name} was not written"),
        _ = terminate.recv() => bail!("terminated, so {name} was not written"),
    };
    drop(bar);
    format.print(&json!({ "file": file.to_string_lossy(), "bytes": bytes }), format!("Wrote {name} ({}).", size(bytes)))
}

async fn download(client: &Client, file: &Path, force: bool, bar: &ProgressBar) -> Result<u64> {
    let cannot_write = || format!("cannot write {}", file.display());
    let folder = file.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
    // It is made with mode 0600.
    let mut partial =
        tempfile::Builder::new().prefix(".atmost-backup-").tempfile_in(folder).with_context(cannot_write)?;

    let mut snapshot = client.download(&["backup"]).await?;
    let bytes =
        snapshot.content_length().context("the reply has no Content-Length, so a cut could pass for its end")?;
    bar.set_length(bytes);
    while let Some(chunk) = snapshot.chunk().await.context("the backup was cut short; run the command again")? {
        partial.write_all(&chunk).with_context(cannot_write)?;
        bar.inc(chunk.len() as u64);
    }

    partial.as_file().sync_all().with_context(cannot_write)?;
    let renamed = if force { partial.persist(file) } else { partial.persist_noclobber(file) };
    renamed.map_err(|failed| failed.error).with_context(cannot_write)?;
    File::open(folder).and_then(|folder| folder.sync_all()).with_context(cannot_write)?;
    Ok(bytes)
}
