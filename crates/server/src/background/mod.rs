//! Work that no request asks for.

mod due;
mod orphans;

use std::{sync::Arc, time::Duration};

use atmost_engine::Error;

use crate::app::App;

/// Recovers from the last run, then starts the loops. They end with the process.
pub async fn start(app: &Arc<App>) -> Result<(), Error> {
    orphans::sweep(app.clone()).await?;
    repeat(app, Duration::from_secs(1), orphans::sweep);
    repeat(app, Duration::from_millis(200), due::run);
    repeat(app, Duration::from_secs(1), |app| async move {
        app.upstreams.values().for_each(|upstream| upstream.drop_stale_connections());
        Ok(())
    });
    Ok(())
}

fn repeat<F: Future<Output = Result<(), Error>> + Send + 'static>(
    app: &Arc<App>,
    pause: Duration,
    work: fn(Arc<App>) -> F,
) {
    let app = app.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(pause).await;
            if let Err(error) = work(app.clone()).await {
                tracing::warn!(%error, "background work failed, and will be tried again");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    });
}
