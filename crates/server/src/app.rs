use std::{collections::BTreeMap, path::Path, sync::Arc};

use atmost_core::{
    Text,
    call::{Call, Received},
    price::Meter,
};
use atmost_engine::{Engine, Error};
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

    /// Makes an answer to `call` of bytes that did not come from an attempt, but from an operator or a lookup.
    pub async fn receive(&self, call: &Call, status: u16, content_type: Text, bytes: &[u8]) -> Result<Received, Error> {
        let spool = self.new_spool();
        spool.append(bytes).await.map_err(|error| Error::Unavailable(error.to_string()))?;
        let mut meter = call.bill.as_ref().map(|bill| Meter::new(&bill.quote));
        if let Some(meter) = &mut meter {
            spool.read_usage(meter).await;
        }
        Ok(Received {
            status,
            headers: vec![("content-type".into(), content_type)],
            body: self.bodies.stage(self.engine.new_id(), &spool).await?,
            provider_request_id: None,
            cost: meter.and_then(|meter| meter.cost()),
            is_replay: false,
        })
    }
}
