//! All that one run shares. One thread runs it, so the locks only satisfy the engine's bounds.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use atmost_core::Time;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{
    Report, Seen, Tally,
    audit::{Auditor, Fact, Tick},
    chance::Chance,
    faults::Weather,
    node::Site,
    operation::Operation,
    people::Keys,
    provider::Provider,
    store::Tables,
};

/// 2027-01-01.
const START: Time = Time(1_798_761_600_000_000);

pub struct World {
    pub chance: Chance,
    pub weather: Weather,
    pub sites: Vec<Site>,
    pub tables: Mutex<Tables>,
    pub provider: Mutex<Provider>,
    pub operations: Mutex<Vec<Operation>>,
    pub keys: Mutex<Keys>,
    /// Whoever holds this keeps nodes from starting.
    pub power: tokio::sync::Mutex<()>,
    pub store_is_down: AtomicBool,
    pub receiver_is_down: AtomicBool,
    pub is_stormy: AtomicBool,
    pub boots: AtomicU64,
    started: Instant,
    /// How far the nodes' clock is ahead of true time.
    skew_millis: AtomicI64,
    tally: Mutex<Tally>,
    journal: Mutex<Journal>,
}

#[derive(Default)]
struct Journal {
    auditor: Auditor,
    trace: DefaultHasher,
    prints: bool,
    violation: Option<String>,
}

impl World {
    pub fn new(seed: u64, prints: bool) -> Arc<Self> {
        let chance = Chance::new(seed);
        Arc::new(Self {
            weather: Weather::random(&chance),
            sites: (0..=chance.below(3)).map(|_| Site::default()).collect(),
            chance,
            tables: Mutex::default(),
            provider: Mutex::default(),
            operations: Mutex::default(),
            keys: Mutex::new(Keys::new()),
            power: Default::default(),
            store_is_down: false.into(),
            receiver_is_down: false.into(),
            is_stormy: false.into(),
            boots: 0.into(),
            started: Instant::now(),
            skew_millis: 0.into(),
            tally: Mutex::default(),
            journal: Mutex::new(Journal { prints, ..Journal::default() }),
        })
    }

    pub fn close(&self) -> Result<Report, String> {
        // Nodes refer to the world, which would never be freed.
        self.sites.iter().for_each(|site| *site.node.lock() = None);
        let mut journal = self.journal.lock();
        let report = Report { tally: self.tally.lock().clone(), trace: journal.trace.finish() };
        journal.violation.take().map_or(Ok(report), Err)
    }

    /// True time, which the provider and the auditor go by.
    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// The time that nodes see. They share it, as they share their database's.
    pub fn clock(&self) -> Time {
        Time(START.0 + self.elapsed().as_micros() as i64 + self.skew_millis.load(Relaxed) * 1000)
    }

    pub fn set_skew(&self, millis: i64) {
        self.tell(Fact::ClockJumped { millis: millis - self.skew_millis.swap(millis, Relaxed) });
    }

    pub async fn wait(&self, millis: Range<u64>) {
        sleep(self.chance.millis(millis)).await;
    }

    pub fn is_stormy(&self) -> bool {
        self.is_stormy.load(Relaxed)
    }

    /// Whether a fault with these odds happens now.
    pub fn strikes(&self, odds: u64, fault: Seen) -> bool {
        self.count_if(self.is_stormy() && self.chance.one_in(odds), fault)
    }

    pub fn count(&self, seen: Seen) {
        self.tally.lock().count(seen);
    }

    pub fn count_if(&self, happened: bool, seen: Seen) -> bool {
        if happened {
            self.count(seen);
        }
        happened
    }

    pub fn tick(&self) -> Tick {
        self.journal.lock().auditor.tick()
    }

    /// Tells the auditor. Only the first violation counts, since the rest may follow from it.
    pub fn tell(&self, fact: Fact) {
        let (journal, at) = (&mut *self.journal.lock(), self.elapsed());
        if journal.violation.is_some() {
            return;
        }
        if journal.prints {
            println!("{:>9.3} {fact:?}", at.as_secs_f64());
        }
        (at, &fact).hash(&mut journal.trace);
        journal.violation = journal.auditor.observe(at, &fact).err().map(|why| format!("at {at:?}, {why}"));
    }
}
