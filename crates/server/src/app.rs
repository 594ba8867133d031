use std::{collections::BTreeMap, path::Path, sync::Arc};

use atmost_core::Text;
use atmost_engine::Engine;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    auth::Keys,
    bodies::Bodies,
    config::{Limits, Webhook},
    gateway::Flights,
    metrics::Metrics,
    spool::Spool,
    upstream::Upstream,
};

/// What every part of a running server shares.
pub struct App {
    pub engine: Engine,
    pub limits: Limits,
    pub upstreams: BTreeMap<Text, Arc<Upstream>>,
    pub webhooks: Vec<Arc<Webhook>>,
    pub keys: Keys,
    pub metrics: Metrics,
    pub bodies: Bodies,
    pub flights: Flights,
    pub spool_folder: Arc<Path>,
    /// Attempts under way. A stopping server waits for them.
    pub attempts: TaskTracker,
    pub stopping: CancellationToken,
}

impl App {
    pub fn new_spool(&self) -> Arc<Spool> {
        Arc::new(Spool::new(self.spool_folder.clone()))
    }
}
