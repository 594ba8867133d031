//! What `/metrics` reports.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use atmost_core::{call::State, event::DeliveryState};
use atmost_engine::{
    Engine, Error,
    store::{CallFilter, Query},
};

#[derive(Default)]
pub struct Metrics {
    replays: AtomicU64,
}

impl Metrics {
    pub fn count_replay(&self) {
        self.replays.fetch_add(1, Relaxed);
    }

    pub async fn render(&self, engine: &Engine) -> Result<String, Error> {
        let mut text = String::from("# HELP atmost_calls Calls that have not settled.\n# TYPE atmost_calls gauge\n");
        for state in [State::AwaitingApproval, State::Preparing, State::Submitting, State::Ambiguous] {
            let count =
                engine.reader().count(Query::Calls { filter: CallFilter::in_state(state), after: None, limit: 0 });
            text += &format!("atmost_calls{{state=\"{}\"}} {}\n", state.name(), count.await?);
        }
        text += "# HELP atmost_deliveries Events that a receiver has not taken.\n# TYPE atmost_deliveries gauge\n";
        for state in [DeliveryState::Pending, DeliveryState::Rejected, DeliveryState::Exhausted] {
            let count = engine.reader().count(Query::Deliveries { state: Some(state), after: None, limit: 0 });
            text += &format!("atmost_deliveries{{state=\"{}\"}} {}\n", state.name(), count.await?);
        }
        text += "# HELP atmost_replays_total Requests that this node answered without sending.\n";
        text += &format!("# TYPE atmost_replays_total counter\natmost_replays_total {}\n", self.replays.load(Relaxed));
        Ok(text)
    }
}
