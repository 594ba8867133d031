//! A node's own view of its lease. It errs towards having lapsed: it counts from before each heartbeat was sent.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Debug, Default)]
pub(crate) struct Lease(Mutex<Option<Held>>);

#[derive(Clone, Copy, Debug)]
struct Held {
    /// Since when there has been no gap.
    since: Instant,
    until: Instant,
}

impl Lease {
    pub fn renew(&self, asked_at: Instant, length: Duration) {
        let (mut held, now) = (self.0.lock(), Instant::now());
        let since = held.filter(|held| now < held.until).map_or(now, |held| held.since);
        *held = Some(Held { since, until: asked_at + length });
    }

    /// Whether it has been held from then until now. A node that has its store to itself takes none, and needs none.
    pub fn is_unbroken_since(&self, then: Instant) -> bool {
        self.0.lock().is_none_or(|held| held.since <= then && Instant::now() < held.until)
    }
}
