//! Someone who reads lists and balances while they change.

use std::sync::Arc;

use atmost_core::{
    Refusal,
    call::State,
    credit::{self, Apply},
};
use atmost_engine::Error;

use super::{ask, list};
use crate::{
    Seen,
    audit::{Balance, Fact},
    node::routes::{self, credits},
    operation::ACCOUNTS,
    world::World,
};

pub async fn read(world: Arc<World>) {
    while world.is_stormy() {
        let (account, asked) = (world.chance.below(ACCOUNTS), world.tick());
        if let Ok(balance) = balance(&world, account).await {
            world.count_if(balance.debt > 0, Seen::DebtRead);
            world.count_if(balance.processing > 0, Seen::HoldRead);
            world.tell(Fact::BalanceRead { account, asked, balance });
        }
        let asked = world.tick();
        if world.chance.one_in(4)
            && let Ok(calls) = list(&world, State::Completed).await
        {
            world.count(Seen::ListRead);
            world.tell(Fact::CompletedListed { asked, calls: calls.iter().map(|call| call.id.0).collect() });
        }
        world.wait(1..2_000).await;
    }
}

pub async fn balance(world: &World, account: usize) -> Result<Balance, Error> {
    let (by, operations) = (world.keys.lock().operator, vec![(routes::account(account), credit::Operation::Read)]);
    let credit::Balance { available, processing, debt } = match ask(world, Apply { by, operations }).await?.remove(0) {
        Err(Refusal::NotFound { .. }) => credit::Balance::default(),
        receipt => receipt?.account.balance(),
    };
    Ok(Balance { available: credits(available), processing: credits(processing), debt: credits(debt) })
}
