//! Callers, who repeat their own and each other's requests, whatever they were told before.

use std::sync::Arc;

use atmost_core::Refusal;
use atmost_engine::Error;

use crate::{Seen, audit::Fact, node, operation::Operation, world::World};

const RECENT: usize = 12;

pub async fn call(world: Arc<World>) {
    while world.is_stormy() {
        let operation = choose(&world);
        let (key, asked) = (world.keys.lock().callers[world.chance.below(3)], world.tick());
        match node::on_any(&world, |node| node.serve(operation, key)).await {
            Ok((served, answer)) => {
                let is_stored = served.in_outbox.is_none();
                world.count_if(answer.is_some(), Seen::AnswerReceived);
                world.count_if(answer.is_some() && !is_stored, Seen::AnsweredFromOutbox);
                world.tell(Fact::Told { operation, asked, call: served.call.id.0, answer, is_stored });
            }
            Err(Error::Refused(Refusal::Blocked(_))) => world.count(Seen::TwinBlocked),
            Err(Error::Refused(Refusal::InsufficientCredit { .. })) => world.count(Seen::CreditShort),
            Err(Error::Refused(Refusal::Unauthorized)) => world.count(Seen::RevokedKeyRefused),
            Err(_) => {}
        }
        world.wait(1..1_200).await;
    }
}

fn choose(world: &World) -> Operation {
    let mut operations = world.operations.lock();
    let known = match world.chance.below(4) {
        0 => &[],
        1 => &operations[..],
        _ => &operations[operations.len().saturating_sub(RECENT)..],
    };
    world.chance.pick(known).unwrap_or_else(|| {
        let new = Operation::random(&world.chance, operations.len(), world.weather.upstreams());
        operations.push(new);
        new
    })
}
