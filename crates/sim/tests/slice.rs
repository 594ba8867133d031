//! The fixed slice of seeds that every test run plays.

use std::{fs, ops::Range, thread};

use atmost_sim::{Failure, Report, Seen, Tally};

const SLICE: Range<u64> = 0..16;

fn run(seed: u64) -> Result<Report, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    atmost_sim::run(runtime, seed, false)
}

#[test]
fn the_slice_keeps_every_promise_through_every_fault() {
    let (mut tally, mut failures) = (Tally::default(), Vec::new());
    let runs: Vec<_> = SLICE.map(|seed| thread::spawn(move || run(seed))).collect();
    for run in runs {
        match run.join().unwrap() {
            Ok(report) => tally += &report.tally,
            Err(failure) => failures.push(failure.to_string()),
        }
    }
    assert!(failures.is_empty(), "{} of {} seeds failed\n{}", failures.len(), SLICE.count(), failures.join("\n"));
    let missed: Vec<_> = Seen::ALL.iter().filter(|seen| tally.of(**seen) == 0).collect();
    assert!(missed.is_empty(), "the slice never reaches {missed:?}\n{tally}");
}

#[test]
fn one_seed_gives_one_trace() {
    let [first, other, again] = [1, 2, 1].map(|seed| run(seed).unwrap());
    assert_eq!(first, again);
    assert_ne!(first.trace, other.trace);
}

#[test]
fn the_auditor_uses_nothing_that_it_judges() {
    let audit = fs::read_dir("src/audit").unwrap().map(|entry| entry.unwrap().path());
    for file in audit.chain(["src/operation.rs".into()]) {
        assert!(!fs::read_to_string(&file).unwrap().contains("atmost_"), "{}", file.display());
    }
}
