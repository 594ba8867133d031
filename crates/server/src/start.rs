//! Starts a server, and stops it without putting any call in doubt.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    thread::JoinHandle,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail};
use atmost_core::{
    Time,
    call::Call,
    event::Subscription,
    id::Ids,
    route::{KnownUpstream, RecordUpstreams},
    row::{Kind, Record},
    txn,
};
use atmost_engine::{
    Engine,
    store::{CallFilter, Query},
};
use tokio::{
    net::{TcpListener, TcpSocket},
    runtime::{Builder, Runtime},
    signal::unix::{SignalKind, signal},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    api,
    app::App,
    auth::Keys,
    background,
    bodies::Bodies,
    config::{Config, UpstreamConfig},
    data_folder::{self, DataFolder},
    first_keys,
    gateway::Flights,
    listen::{self, Front},
    metrics::Metrics,
    upstream::Upstream,
};

/// Once every attempt has ended, how long callers have to read their answers. They can replay them afterwards.
const LAST_READS: Duration = Duration::from_secs(10);

pub struct Options {
    /// Without one, `atmost.toml` if it exists, or else every preset whose key is in the environment.
    pub config: Option<PathBuf>,
    pub data: PathBuf,
    pub listen: SocketAddr,
    pub database_url: Option<String>,
    pub acknowledge_identity_change: bool,
}

/// Serves until SIGTERM or Ctrl-C.
pub fn serve(options: Options) -> Result<()> {
    let config = Config::load(options.config.as_deref())?;
    // Each call in flight holds two sockets, and the usual limit is 1024.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    let subscriptions = config.webhooks.iter().map(|webhook| webhook.subscription.clone()).collect();
    with_engine(&options.data, options.database_url.as_deref(), subscriptions, async |folder, engine| {
        record_upstreams(&engine, &config.upstreams, options.acknowledge_identity_change).await?;
        first_keys::ensure(&engine, folder).await?;
        let upstream = |config: UpstreamConfig| Ok((config.name.clone(), Arc::new(Upstream::new(config)?)));
        let app = App {
            limits: config.limits,
            upstreams: config.upstreams.into_iter().map(upstream).collect::<Result<_>>()?,
            webhooks: config.webhooks.into_iter().map(Arc::new).collect(),
            metrics: Metrics::default(),
            keys: Keys::new(engine.clone()),
            bodies: Bodies::new(engine.clone()),
            flights: Flights::default(),
            spool_folder: folder.path.as_path().into(),
            attempts: TaskTracker::new(),
            stopping: CancellationToken::new(),
            engine,
        };
        run(Arc::new(app), options.listen).await
    })
}

/// Makes a new operator key for someone who holds the data, and returns the file that has it.
pub fn recover_operator_key(data: &Path, database_url: Option<&str>) -> Result<PathBuf> {
    if database_url.is_none() && !data.join(data_folder::DATABASE).exists() {
        bail!("there is no store in {}; name the server's data folder with --data", data.display());
    }
    with_engine(data, database_url, Vec::new(), async |folder, engine| first_keys::recover(&engine, folder).await)
}

fn with_engine<T>(
    data: &Path,
    database_url: Option<&str>,
    subscriptions: Vec<Subscription>,
    work: impl AsyncFnOnce(&DataFolder, Engine) -> Result<T>,
) -> Result<T> {
    if database_url.is_some() {
        bail!("this atmost stores calls in SQLite only; leave out --database-url");
    }
    let folder = DataFolder::open(data)?;
    let runtime = runtime()?;
    let (engine, writer) = runtime.block_on(start_engine(&folder, subscriptions))?;
    let result = runtime.block_on(work(&folder, engine));
    // The last tasks go with the runtime, and with them the engine, which lets the writer close the database.
    drop(runtime);
    let _ = writer.join();
    result
}

fn runtime() -> Result<Runtime> {
    // One core is left for the writer.
    let workers = std::thread::available_parallelism().map_or(1, |cores| cores.get() - 1).max(1);
    Ok(Builder::new_multi_thread().worker_threads(workers).enable_all().build()?)
}

async fn start_engine(folder: &DataFolder, subscriptions: Vec<Subscription>) -> Result<(Engine, JoinHandle<()>)> {
    let database = folder.database()?;
    let store = atmost_store::sqlite::open(&database).with_context(|| format!("cannot open {}", database.display()))?;
    let newest = store.reader.list(Query::Calls { filter: CallFilter::default(), after: None, limit: 1 }).await?;
    let floor = newest.first().and_then(Call::from_row).map_or(0, |call| call.id.0);
    let clock = || Time(SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as i64));
    let context = txn::Context { ids: Ids::new(rand::random(), floor), subscriptions };
    let (engine, writing) = Engine::new(store.reader, store.writer, Arc::new(clock), context);
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let writer = std::thread::Builder::new().name("atmost-writer".into()).spawn(move || runtime.block_on(writing))?;
    Ok((engine, writer))
}

async fn record_upstreams(engine: &Engine, upstreams: &[UpstreamConfig], acknowledged: bool) -> Result<()> {
    let stored = engine.list::<KnownUpstream>(Query::all(Kind::KnownUpstream)).await?;
    let configured = upstreams.iter().map(|upstream| KnownUpstream::new(upstream.name.clone(), &upstream.routes));
    let stored = stored.iter().map(|upstream| upstream.name.clone()).collect();
    Ok(engine.ask(RecordUpstreams { configured: configured.collect(), stored, acknowledged }).await?)
}

async fn run(app: Arc<App>, address: SocketAddr) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Past a limit on file size, a write should fail as it does on a full disk, and not end the process.
    let _file_too_large = signal(SignalKind::from_raw(25))?;
    let main = bind(address)?;
    let address = main.local_addr()?;
    let mut fronts = vec![(main, Front::Main(api::router(app.clone())))];
    for (name, upstream) in &app.upstreams {
        tracing::info!("http://{address}/to/{name} leads to {}", upstream.config.url.shown);
        if let Some(own) = upstream.config.listen.map(bind).transpose()? {
            tracing::info!("http://{} leads to {name} alone", own.local_addr()?);
            fronts.push((own, Front::Upstream(upstream.clone())));
        }
    }
    if app.upstreams.is_empty() {
        tracing::warn!("there are no upstreams; set a provider's key, such as OPENAI_API_KEY, or write atmost.toml");
    }
    background::start(&app).await?;
    let connections = TaskTracker::new();
    for (listener, front) in fronts {
        tokio::spawn(listen::accept(app.clone(), listener, front, connections.clone()));
    }
    tracing::info!("listening on http://{address}");

    tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    tracing::info!(calls = app.attempts.len(), "stopping once running calls end; Ctrl-C would leave them ambiguous");
    tokio::select! {
        () = drain(&app, &connections) => Ok(()),
        _ = interrupt.recv() => bail!("stopped without waiting; calls that were running will be ambiguous"),
    }
}

async fn drain(app: &App, connections: &TaskTracker) {
    app.stopping.cancel();
    app.upstreams.values().for_each(|upstream| upstream.close());
    app.attempts.close();
    connections.close();
    app.attempts.wait().await;
    let _ = tokio::time::timeout(LAST_READS, connections.wait()).await;
    app.attempts.wait().await;
}

fn bind(address: SocketAddr) -> Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(4096)
    };
    listen().with_context(|| format!("cannot listen on {address}; choose another address"))
}
