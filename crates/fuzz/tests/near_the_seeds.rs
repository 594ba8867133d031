//! The part of fuzzing that is quick and repeatable: every input that is one edit away from a seed.

use atmost_fuzz::{Ledger, TARGETS};

#[test]
fn every_property_holds_one_edit_from_its_seed() {
    for target in TARGETS {
        let (seed, mut ledger) = (target.seed.as_bytes(), Ledger::default());
        for at in 0..=seed.len() {
            let (before, after) = seed.split_at(at);
            (target.check)(before, &mut ledger);
            for put in b"\"\\,:[]{}%&=+/.;-e0 \r\n\0\xC3\xFF".chunks(1).chain([&b""[..]]) {
                (target.check)(&[before, put, after].concat(), &mut ledger);
                (target.check)(&[before, put, after.get(1..).unwrap_or_default()].concat(), &mut ledger);
            }
        }
        let has_fingerprints = !matches!(target.name, "stream" | "amount");
        assert_eq!(ledger.meanings() > 100, has_fingerprints, "{} compared too few meanings", target.name);
    }
}
