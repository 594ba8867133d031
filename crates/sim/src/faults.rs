//! How bad one seed's storm is, and the faults that strike everyone at once.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use atmost_core::{call::DoubtRestored, restore::MarkRestored};
use atmost_engine::{Engine, Error, store::CallFilter};

use crate::{Seen, audit::Fact, chance::Chance, node, operation::Upstream, provider::TRANSIT_MILLIS, world::World};

/// The most that a drifting clock is off, either way.
pub const DRIFT_MILLIS: i64 = 2_000;
/// Longer than every timeout, lease and window.
pub const LEAP_MILLIS: i64 = 3_600_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Clock {
    Steady,
    Drifting,
    Leaping,
}

/// Numbers are odds. Each seed turns some faults off, since one that is always there would hide others.
pub struct Weather {
    pub crashes: u64,
    pub pauses: u64,
    pub failed_commits: u64,
    pub bad_exchanges: u64,
    pub outages: u64,
    pub restores: u64,
    pub clock: Clock,
    /// The longest that an operator takes between two acts.
    pub operator_millis: u64,
}

impl Weather {
    pub fn random(chance: &Chance) -> Self {
        let odds = |range| if chance.one_in(5) { 0 } else { chance.within(range) };
        Self {
            crashes: odds(2..5),
            pauses: odds(2..6),
            failed_commits: odds(15..150),
            bad_exchanges: odds(5..25),
            outages: odds(2..8),
            restores: chance.within(0..2),
            clock: [Clock::Steady, Clock::Steady, Clock::Drifting, Clock::Leaping][chance.below(4)],
            operator_millis: [600, 2_000, 30_000][chance.below(3)],
        }
    }

    /// Recovery's windows hold only if clocks are roughly right. Calls without recovery must not need even that.
    pub fn upstreams(&self) -> &'static [Upstream] {
        if self.clock == Clock::Leaping { &[Upstream::Plain] } else { &Upstream::ALL }
    }
}

pub async fn unsettle_clock(world: Arc<World>) {
    let (most, seen) = match world.weather.clock {
        Clock::Steady => return,
        Clock::Drifting => (DRIFT_MILLIS, Seen::ClockDrifted),
        Clock::Leaping => (LEAP_MILLIS, Seen::ClockLeapt),
    };
    while world.is_stormy() {
        world.set_skew(world.chance.within(0..2 * most as u64) as i64 - most);
        world.count(seen);
        world.wait(1_000..20_000).await;
    }
    // Work that was scheduled while the clock was ahead would otherwise wait for it to catch up.
    world.set_skew(most);
}

pub async fn interrupt_store(world: Arc<World>) {
    interrupt(&world, &world.store_is_down, 5_000, Seen::StoreOutage).await;
}

pub async fn interrupt_receiver(world: Arc<World>) {
    interrupt(&world, &world.receiver_is_down, 25_000, Seen::ReceiverDead).await;
}

async fn interrupt(world: &World, is_down: &AtomicBool, longest_millis: u64, fault: Seen) {
    while world.is_stormy() {
        if world.strikes(world.weather.outages, fault) {
            is_down.store(true, Relaxed);
            world.wait(100..longest_millis).await;
            is_down.store(false, Relaxed);
        }
        world.wait(5_000..15_000).await;
    }
}

/// Takes a backup, and some time later stops every node and puts it back.
pub async fn restore_backup(world: Arc<World>) {
    world.wait(10_000..90_000).await;
    let (tables, keys, backup) = (world.tables.lock().clone(), world.keys.lock().clone(), world.tick());
    world.wait(1_000..30_000).await;
    if !world.strikes(world.weather.restores, Seen::BackupRestored) {
        return;
    }
    let _power = world.power.lock().await;
    world.sites.iter().filter_map(|site| site.node.lock().clone()).for_each(|node| node.process.kill());
    world.wait(TRANSIT_MILLIS..5_000).await;
    (*world.tables.lock(), *world.keys.lock()) = (tables, keys);
    world.tell(Fact::Restored { backup });
    node::on_host(&world, doubt_calls).await.expect("nothing disturbs a restore");
}

async fn doubt_calls(engine: Engine) -> Result<(), Error> {
    engine.run(MarkRestored { calls_are_doubted: false }).await?;
    for state in DoubtRestored::STATES {
        let mut pages = engine.calls(CallFilter::in_state(state));
        while let Some(calls) = pages.next().await? {
            for call in calls {
                engine.run(DoubtRestored(call.id)).await?;
            }
        }
    }
    engine.run(MarkRestored { calls_are_doubted: true }).await.map(drop)
}
