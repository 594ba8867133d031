//! Prints a target's seed, for `scripts/fuzz` to start a corpus with.

fn main() {
    let name = std::env::args().nth(1).expect("name a target");
    print!("{}", atmost_fuzz::TARGETS.iter().find(|target| target.name == name).expect("there is such a target").seed);
}
