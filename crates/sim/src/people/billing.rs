//! The payment system and the shop. Their messages get lost, repeated and reordered, as webhooks do.

use std::sync::Arc;

use atmost_core::{
    Period, Refusal, Text,
    credit::{Apply, LotTerms, Operation, Recorded, RefundKind, RefundState, SpendId, SpendState},
};
use atmost_engine::Error;

use super::run;
use crate::{
    Seen,
    audit::Fact,
    node::routes::{self, amount},
    operation::ACCOUNTS,
    world::World,
};

#[derive(Clone)]
pub struct Message {
    account: usize,
    operation: Operation,
    /// What it does to the account's worth, if it is accepted.
    credits: i64,
}

/// Returns every message that it wrote, delivered or not.
pub async fn trade(world: Arc<World>) -> Vec<Message> {
    let mut messages = Vec::new();
    while world.is_stormy() {
        let first = messages.len();
        messages.extend(deal(&world, first.to_string().into()));
        for number in (first..messages.len()).chain([world.chance.below(messages.len())]) {
            let _ = deliver(&world, number, &messages[number]).await;
            world.wait(1..1_500).await;
        }
    }
    messages
}

/// Sends everything again, to learn what came of it. Twice, since a refund's fate may hang on a later order.
pub async fn reconcile(world: &World, messages: &[Message]) {
    for (number, message) in messages.iter().enumerate().chain(messages.iter().enumerate()) {
        while deliver(world, number, message).await.is_err() {
            world.wait(500..1_000).await;
        }
    }
}

fn deal(world: &World, id: Text) -> Vec<Message> {
    let (account, credits) = (world.chance.below(ACCOUNTS), world.chance.within(2..12) as i64);
    let message = |operation, credits| Message { account, operation, credits };
    let terms = LotTerms { priority: world.chance.below(2) as i32, ..LotTerms::default() };
    let order = message(Operation::Order { order: id.clone(), amount: amount(credits * 3), terms }, credits * 3);
    let refund = |kind| {
        message(
            Operation::Refund { order: id.clone(), id: id.clone(), amount: amount(credits * 2), kind },
            -credits * 2,
        )
    };
    let spend = || SpendId::Named(id.clone());
    let hold = Operation::Hold { id: spend(), amount: amount(5), expires_in: Some(Period::seconds(3)) };
    let capture = Operation::Capture { id: spend(), amount: Some(amount(credits)) };
    match world.chance.below(10) {
        0 => vec![order, refund(RefundKind::Requested)],
        1 => vec![order, refund(RefundKind::Reported)],
        2 => vec![refund(RefundKind::Reported), order],
        3 => vec![message(Operation::Spend { id: spend(), amount: amount(credits) }, -credits)],
        4 => vec![message(hold, 0), message(capture, -credits)],
        5 => vec![message(hold, 0)],
        _ => vec![order],
    }
}

async fn deliver(world: &World, number: usize, message: &Message) -> Result<(), Error> {
    let &Message { account, ref operation, credits } = message;
    let is_billing = matches!(operation, Operation::Order { .. } | Operation::Refund { .. });
    let by = if is_billing { world.keys.lock().operator } else { world.keys.lock().shop };
    world.tell(Fact::Offered { message: number, account, credits });
    let mut receipts =
        run(world, Apply { by, operations: vec![(routes::account(account), operation.clone())] }).await?;
    let is_applied = match receipts.remove(0).map(|receipt| receipt.recorded) {
        Ok(Recorded::Refund(refund)) if refund.state == RefundState::Waiting => {
            world.count(Seen::RefundBeforeOrder);
            return Ok(());
        }
        Ok(Recorded::Refund(refund)) => refund.state == RefundState::Applied,
        Ok(Recorded::Spend(spend)) if credits != 0 => matches!(spend.state, SpendState::Spent(_)),
        Ok(_) => true,
        // A capture of a hold that has ended, or that has not come yet.
        Err(Refusal::WrongState(_)) => false,
        Err(Refusal::NotFound { .. }) => return Ok(()),
        Err(refusal) => return Err(refusal.into()),
    };
    world.tell(Fact::Receipt { message: number, is_applied });
    Ok(())
}
