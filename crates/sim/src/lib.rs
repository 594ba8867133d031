//! A deterministic simulator. The core and the engine are the real ones; all around them is modelled, and all that
//! varies comes from one seed. `docs/simulation.md` says what is checked, and what is assumed.

mod audit;
mod chance;
mod faults;
mod node;
mod operation;
mod people;
mod process;
mod provider;
mod scenario;
mod store;
mod tally;
mod world;

use std::{cell::RefCell, fmt, panic, sync::Once};

use tokio::runtime::Runtime;

pub use self::tally::{Seen, Tally};
use self::world::World;

/// A run in which the auditor found nothing wrong.
#[derive(Debug, PartialEq)]
pub struct Report {
    pub tally: Tally,
    /// A hash of all that the auditor was told, and when.
    pub trace: u64,
}

#[derive(Debug)]
pub struct Failure {
    pub seed: u64,
    pub why: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, why } = self;
        write!(f, "seed {seed}: {why}\n  replay: cargo run -p atmost-sim --example simulate -- --replay {seed}")
    }
}

/// Runs one seed. The runtime must be new, on the current thread, with its time paused.
pub fn run(runtime: Runtime, seed: u64, prints_trace: bool) -> Result<Report, Failure> {
    watch_for_panics();
    let verdict = runtime.block_on(async {
        let world = World::new(seed, prints_trace);
        scenario::play(&world).await;
        world.close()
    });
    PANIC.take().map_or(verdict, Err).map_err(|why| Failure { seed, why })
}

thread_local! {
    static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// The engine and the runtime both survive a panic, so a broken invariant would otherwise pass unseen.
fn watch_for_panics() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            PANIC.with_borrow_mut(|first| *first = first.take().or_else(|| Some(panic.to_string())));
            print(panic);
        }));
    });
}
