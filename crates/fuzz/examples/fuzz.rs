//! Run by `scripts/fuzz`, which names the target in `FUZZ_TARGET`.
#![no_main]

use std::sync::{LazyLock, Mutex};

use atmost_fuzz::{Check, Ledger, TARGETS};

static CHECK: LazyLock<Check> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").expect("FUZZ_TARGET names a target");
    TARGETS.iter().find(|target| target.name == name).expect("there is such a target").check
});
static LEDGER: LazyLock<Mutex<Ledger>> = LazyLock::new(Mutex::default);

libfuzzer_sys::fuzz_target!(|input: &[u8]| CHECK(input, &mut LEDGER.lock().unwrap()));
