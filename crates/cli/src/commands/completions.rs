//! `atmost completions`

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Cli, output};

#[derive(clap::Args)]
#[command(after_help = "For example, in ~/.bashrc:\n  source <(atmost completions bash)")]
pub struct Args {
    shell: Shell,
}

pub fn run(args: Args) -> Result<()> {
    // The generator panics if a write fails, so it is not given stdout.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "atmost", &mut script);
    output::write(&script)
}
