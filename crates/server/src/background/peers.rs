//! Keeps this node's lease, and knows which other nodes are alive.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use atmost_core::{
    Period,
    id::NodeId,
    node::{Forget, Node},
    row::Kind,
};
use atmost_engine::{Error, store::Query};

use crate::{
    app::App,
    data_folder::{DataFolder, NODE_FILE},
};

const FORGOTTEN_AFTER: Period = Period::hours(1);

/// Joins the nodes of a shared store.
pub async fn join(app: &Arc<App>, folder: &DataFolder) -> Result<()> {
    // The folder's lock proves that the node which had it before is dead, with no need to wait for its lease.
    if let Some(previous) = folder.read(NODE_FILE).and_then(|text| text.trim().parse().ok()) {
        app.engine.run(Forget(previous)).await?;
    }
    folder.write_secret(NODE_FILE, &app.engine.node().to_string())?;
    app.engine.heartbeat(app.limits.lease).await?;
    tokio::spawn(keep_beating(app.clone()));
    Ok(())
}

async fn keep_beating(app: Arc<App>) {
    let pause = (app.limits.lease.duration() / 5).min(Duration::from_secs(1));
    loop {
        tokio::time::sleep(pause).await;
        // The engine logs a failure, and the lease lapses by itself.
        let _ = app.engine.heartbeat(app.limits.lease).await;
    }
}

/// The nodes that may still report on what they began. Read this after the work that is to be judged by it.
pub async fn alive(app: &App) -> Result<Vec<NodeId>, Error> {
    let mut alive = vec![app.engine.node()];
    // After an outage of the store, every lease has lapsed. The others get a whole lease to show that they live.
    let may_judge = app.engine.has_had_lease_for(app.limits.lease);
    let now = app.engine.now();
    for node in app.engine.list::<Node>(Query::all(Kind::Node)).await? {
        if now < node.alive_until || !may_judge {
            alive.push(node.id);
        } else if node.alive_until + FORGOTTEN_AFTER < now {
            app.engine.run(Forget(node.id)).await?;
        }
    }
    Ok(alive)
}
