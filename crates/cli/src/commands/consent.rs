//! The step between a preview and the act that it describes.

use anyhow::Result;
use serde::de::DeserializeOwned;

use crate::client::Reply;
use crate::output::{self, Format};

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct Consent {
    /// Only show the preview, and its token for --confirm
    #[arg(long)]
    dry_run: bool,
    /// Do not ask after the preview
    #[arg(long, short)]
    yes: bool,
    /// Go ahead only if all is still as in the preview that gave this token
    #[arg(long, value_name = "TOKEN")]
    pub confirm: Option<String>,
}

impl Consent {
    /// Shows the plan, and returns the token to act with. A dry run returns none, and any answer but yes is an error.
    pub fn ask<T: DeserializeOwned>(
        &self,
        preview: &Reply<T>,
        plan: String,
        token: &str,
        question: &str,
        format: Format,
    ) -> Result<Option<String>> {
        let plan = if self.yes { plan } else { format!("{plan}\n\nTo agree to exactly this later: --confirm {token}") };
        if self.dry_run {
            return preview.print(format, |_| plan).map(|()| None);
        }
        output::note(plan);
        if !self.yes {
            output::confirm(question)?;
        }
        Ok(Some(token.to_owned()))
    }
}
