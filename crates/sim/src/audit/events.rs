//! Events leave only after their commit, and each is delivered, or parked after it was tried.

use std::collections::{BTreeMap, BTreeSet};

use super::{Fact, Tick, Verdict};

#[derive(Default)]
pub struct Events {
    committed: BTreeMap<i64, Tick>,
    taken: BTreeSet<i64>,
    turned_away: BTreeSet<i64>,
}

impl Events {
    pub fn observe(&mut self, tick: Tick, fact: &Fact) -> Verdict {
        match *fact {
            Fact::EventStored { event } => _ = self.committed.insert(event, tick),
            Fact::EventOffered { event, is_taken } => {
                require!(self.committed.contains_key(&event), "event {event} left before its commit");
                if is_taken { &mut self.taken } else { &mut self.turned_away }.insert(event);
            }
            Fact::Restored { backup } => self.committed.retain(|_, tick| *tick <= backup),
            Fact::Closed(ref statement) => {
                for event in self.committed.keys() {
                    let is_parked = || self.turned_away.contains(event) && statement.parked.contains(event);
                    require!(
                        self.taken.contains(event) || is_parked(),
                        "event {event} is neither delivered nor parked"
                    );
                }
            }
            _ => {}
        }
        Ok(())
    }
}
