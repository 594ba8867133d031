//! The long run: plays seeds on every core until it has made enough steps, and prints what they reached.

use std::{
    env,
    process::ExitCode,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
    time::Instant,
};

use atmost_sim::{Failure, Report, Seen, Tally};
use parking_lot::Mutex;

const USAGE: &str = "usage: simulate [--from SEED] [--seeds COUNT] [--steps COUNT]\n       simulate --replay SEED";
const MAX_FAILURES: u64 = 20;

/// The run ends at whichever limit comes first.
struct Plan {
    from: u64,
    seeds: u64,
    steps: u64,
    prints_trace: bool,
}

#[derive(Default)]
struct Totals {
    tally: Tally,
    passed: u64,
    failed: u64,
}

fn main() -> ExitCode {
    let Some(plan) = plan(&Vec::from_iter(env::args().skip(1))) else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    let (started, taken, totals) = (Instant::now(), AtomicU64::new(0), Mutex::new(Totals::default()));
    let is_done = || {
        let totals = totals.lock();
        totals.tally.of(Seen::Step) >= plan.steps || totals.failed >= MAX_FAILURES
    };
    let work = || {
        while !is_done()
            && let number = taken.fetch_add(1, Relaxed)
            && number < plan.seeds
        {
            let result = run(plan.from.wrapping_add(number), plan.prints_trace);
            totals.lock().add(result);
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let Totals { tally, passed, failed } = totals.into_inner();
    println!(
        "{tally}\n{passed} seeds passed and {failed} failed, from seed {}, in {:.0?}",
        plan.from,
        started.elapsed()
    );
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn plan(arguments: &[String]) -> Option<Plan> {
    let mut plan = Plan { from: 0, seeds: u64::MAX, steps: u64::MAX, prints_trace: false };
    for pair in arguments.chunks(2) {
        let number = pair.get(1)?.replace('_', "").parse().ok()?;
        match pair[0].as_str() {
            "--from" => plan.from = number,
            "--seeds" => plan.seeds = number,
            "--steps" => plan.steps = number,
            "--replay" => (plan.from, plan.seeds, plan.prints_trace) = (number, 1, true),
            _ => return None,
        }
    }
    (plan.seeds.min(plan.steps) < u64::MAX).then_some(plan)
}

fn run(seed: u64, prints_trace: bool) -> Result<Report, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    atmost_sim::run(runtime.expect("a runtime without I/O needs nothing"), seed, prints_trace)
}

impl Totals {
    fn add(&mut self, result: Result<Report, Failure>) {
        match result {
            Ok(report) => {
                self.tally += &report.tally;
                self.passed += 1;
            }
            Err(failure) => {
                println!("{failure}");
                self.failed += 1;
            }
        }
    }
}
