//! The auditor. It uses nothing of the core or the engine: it hears [`Fact`]s in the order that they happen, and
//! judges each promise by them alone.

/// Fails the audit, in these words, unless the condition holds.
macro_rules! require {
    ($holds:expr, $($why:tt)*) => {
        match $holds {
            true => {}
            false => return Err(format!($($why)*)),
        }
    };
}

mod answers;
mod authority;
mod credit;
mod events;
mod executions;
mod fact;

use std::time::Duration;

pub use self::fact::{Balance, Fact, Sending, Statement, StoredCall, Tick};

type Verdict = Result<(), String>;

#[derive(Default)]
pub struct Auditor {
    tick: Tick,
    executions: executions::Executions,
    authority: authority::Authority,
    answers: answers::Answers,
    credit: credit::Credit,
    events: events::Events,
}

impl Auditor {
    pub fn tick(&self) -> Tick {
        self.tick
    }

    pub fn observe(&mut self, at: Duration, fact: &Fact) -> Verdict {
        self.tick += 1;
        if let Fact::Stuck(left) = fact {
            return Err(format!("work is left undone long after the last fault: {left:?}"));
        }
        self.executions.observe(self.tick, fact)?;
        self.authority.observe(self.tick, at, fact)?;
        self.answers.observe(self.tick, fact)?;
        self.credit.observe(self.tick, fact)?;
        self.events.observe(self.tick, fact)
    }
}
