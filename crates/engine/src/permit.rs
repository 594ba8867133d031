use std::sync::Arc;

use atmost_core::call::{Attempt, Call, Intent};
use tokio::time::Instant;

use crate::lease::Lease;

/// The right to send one attempt once. Not `Clone`, and made only by the engine, from a confirmed commit.
#[derive(Debug)]
#[must_use = "an unused permit leaves its call in flight until its deadline"]
pub struct SendPermit {
    call: Arc<Call>,
    asked_at: Instant,
    lease: Arc<Lease>,
}

impl SendPermit {
    pub(crate) fn after_commit(intent: Intent, asked_at: Instant, lease: Arc<Lease>) -> Self {
        Self { call: intent.into_call(), asked_at, lease }
    }

    pub fn call(&self) -> &Arc<Call> {
        &self.call
    }

    pub fn attempt(&self) -> &Attempt {
        self.call.attempts.last().expect("an intent adds an attempt")
    }

    /// When the attempt must have ended. No later than its stored deadline, which others rely on.
    pub fn deadline(&self) -> Instant {
        let Attempt { started_at, deadline, .. } = *self.attempt();
        self.asked_at + (deadline - started_at).duration()
    }

    /// Check this just before writing. If the node was paused meanwhile, others may have given the attempt up.
    pub fn is_good(&self) -> bool {
        Instant::now() < self.deadline() && self.lease.is_unbroken_since(self.asked_at)
    }
}
