//! A node: the real engine under a thin driver, which does what the server does without HTTP, files or threads.

mod attempt;
mod background;
pub mod routes;
mod unattended;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use atmost_core::{
    call::Settle,
    digest::Digest,
    event::{EventType, Subscription},
    id::{AttemptId, Ids, NodeId},
    txn::Context,
};
use atmost_engine::{Engine, Error};
use bytes::Bytes;
use parking_lot::Mutex;

use crate::{process::Process, store::Connection, world::World};

/// A machine with a data folder, on which one node runs after another.
#[derive(Default)]
pub struct Site {
    pub node: Mutex<Option<Arc<Node>>>,
    pub outbox: Mutex<BTreeMap<AttemptId, (Settle<()>, Bytes)>>,
    previous: Mutex<Option<NodeId>>,
}

pub struct Node {
    pub engine: Engine,
    pub process: Arc<Process>,
    world: Arc<World>,
    site: usize,
    is_listening: AtomicBool,
    /// Attempts whose intent may have been committed, though no permit was made.
    unconfirmed: Mutex<BTreeSet<AttemptId>>,
    /// The identities of the calls whose outcome is in the outbox.
    stranded: Mutex<Vec<Digest>>,
}

impl Node {
    pub fn is_serving(&self) -> bool {
        self.is_listening.load(Relaxed) && self.process.is_running()
    }

    fn site(&self) -> &Site {
        &self.world.sites[self.site]
    }
}

/// Keeps a node running at a site, as a service manager does.
pub async fn supervise(world: Arc<World>, site: usize) {
    loop {
        drop(world.power.lock().await);
        let process = Process::new(&world, true);
        let node = Arc::new(Node {
            engine: start_engine(&process),
            process: process.clone(),
            world: world.clone(),
            site,
            is_listening: false.into(),
            unconfirmed: Mutex::default(),
            stranded: Mutex::default(),
        });
        *node.site().node.lock() = Some(node.clone());
        process.spawn(async move {
            match node.start().await {
                Ok(()) => node.is_listening.store(true, Relaxed),
                Err(_) => node.process.kill(),
            }
        });
        process.died().await;
        world.wait(50..if world.chance.one_in(4) { 12_000 } else { 1_000 }).await;
    }
}

/// Does some work on any node that is serving, as a request through a load balancer would.
pub async fn on_any<T, F>(world: &World, work: impl FnOnce(Arc<Node>) -> F) -> Result<T, Error>
where
    T: Send + 'static,
    F: Future<Output = Result<T, Error>> + Send + 'static,
{
    let (first, sites) = (world.chance.below(world.sites.len()), &world.sites);
    let mut in_turn = sites[first..].iter().chain(&sites[..first]);
    let node = in_turn.find_map(|site| site.node.lock().clone().filter(|node| node.is_serving()));
    let node = node.ok_or_else(|| Error::Unavailable("no node is serving".into()))?;
    let ended = node.process.spawn(work(node.clone())).await;
    ended.ok().flatten().unwrap_or_else(|| Err(Error::Unconfirmed("the node died".into())))
}

/// Does some work with an engine of its own, as a command on the host does.
pub async fn on_host<F: Future>(world: &Arc<World>, work: impl FnOnce(Engine) -> F) -> F::Output {
    work(start_engine(&Process::new(world, false))).await
}

fn start_engine(process: &Arc<Process>) -> Engine {
    let world = process.world.clone();
    let subscription = Subscription { receiver: "receiver".into(), types: EventType::ALL.into(), tenants: None };
    let context = Context { ids: Ids::new(world.boots.fetch_add(1, Relaxed), 0), subscriptions: vec![subscription] };
    let (reader, writer) = (Arc::new(Connection::new(process)), Box::new(Connection::new(process)));
    let (engine, writing) = Engine::new(reader, writer, Arc::new(move || world.clock()), context);
    process.spawn(writing);
    engine
}
