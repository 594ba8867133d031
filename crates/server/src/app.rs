use std::{collections::BTreeMap, path::Path, sync::Arc};

use atmost_core::{
    Refusal, Text,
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
    outbox::Outbox,
    spool::Spool,
    upstream::Upstream,
};

/// What every part of a running server shares.
pub struct App {
    pub engine: Engine,
    pub limits: Limits,
    pub upstreams: BTreeMap<Text, Arc<Upstream>>,
    pub webhooks: Vec<Webhook>,
    pub keys: Keys,
    pub metrics: Metrics,
    pub bodies: Bodies,
    pub flights: Flights,
    pub outbox: Outbox,
    /// The data folder.
    pub data: Arc<Path>,
    /// Whether other nodes may be using the store.
    pub is_shared: bool,
    /// Attempts under way. A stopping server waits for them.
    pub attempts: TaskTracker,
    pub stopping: CancellationToken,
}

impl App {
    pub fn webhook(&self, receiver: &str) -> Result<&Webhook, Refusal> {
        let webhook = self.webhooks.iter().find(|webhook| webhook.subscription.receiver == receiver);
        webhook.ok_or_else(|| Refusal::not_found("[[webhooks]] table with the name", receiver))
    }

    pub fn new_spool(&self) -> Arc<Spool> {
        Arc::new(Spool::new(self.data.clone()))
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
