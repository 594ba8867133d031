use std::sync::Arc;

use atmost_core::call::{Attempt, Call, Intent};

/// The right to send one attempt once. Not `Clone`, and made only by the engine, from a confirmed commit.
#[derive(Debug)]
#[must_use = "an unused permit leaves its call in flight until its deadline"]
pub struct SendPermit(Arc<Call>);

impl SendPermit {
    pub(crate) fn after_commit(intent: Intent) -> Self {
        Self(intent.into_call())
    }

    pub fn call(&self) -> &Arc<Call> {
        &self.0
    }

    pub fn attempt(&self) -> &Attempt {
        self.0.attempts.last().expect("an intent adds an attempt")
    }
}
