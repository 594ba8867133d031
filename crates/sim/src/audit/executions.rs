//! No operation runs more often than was authorised.

use std::collections::{BTreeMap, BTreeSet};

use super::{Fact, Sending, Tick, Verdict};

#[derive(Default)]
pub struct Executions {
    /// By operation, the call behind each execution that counts.
    ran: BTreeMap<usize, Vec<i64>>,
    /// By operation, the paid reruns and repurchases that operators have allowed.
    allowed: BTreeMap<usize, usize>,
    /// Attempts that an operator did not find on the bill. If one runs after that, the risk was theirs.
    judged_unbilled: BTreeSet<i64>,
    first_stored: BTreeMap<i64, Tick>,
}

impl Executions {
    pub fn observe(&mut self, tick: Tick, fact: &Fact) -> Verdict {
        match *fact {
            Fact::CallStored { call, .. } => _ = self.first_stored.entry(call).or_insert(tick),
            Fact::Allowed { operation } => *self.allowed.entry(operation).or_default() += 1,
            Fact::AllowanceRefused { operation } => {
                *self.allowed.entry(operation).or_default() -= 1;
                self.check(operation)?;
            }
            Fact::JudgedUnbilled { ref attempts } => self.judged_unbilled.extend(attempts),
            Fact::Ran(Sending { operation, call, attempt, .. }, _) if !self.judged_unbilled.contains(&attempt) => {
                self.ran.entry(operation.number).or_default().push(call);
                self.check(operation.number)?;
            }
            // Whoever resumes a restored store accepts that the calls which it never knew may be bought again.
            Fact::Restored { backup } => {
                let is_known = |call: &i64| self.first_stored.get(call).is_some_and(|stored| *stored <= backup);
                self.ran.values_mut().for_each(|calls| calls.retain(is_known));
            }
            _ => {}
        }
        Ok(())
    }

    fn check(&self, operation: usize) -> Verdict {
        let ran = self.ran.get(&operation).map_or(0, Vec::len);
        let allowed = 1 + self.allowed.get(&operation).unwrap_or(&0);
        require!(ran <= allowed, "paid twice: operation {operation} ran {ran} times, with leave for {allowed}");
        Ok(())
    }
}
