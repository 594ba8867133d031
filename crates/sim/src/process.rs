//! One run of one node, as the operating system sees it: tasks that die together and are paused together.

use std::{
    future::poll_fn,
    sync::Arc,
    task::{Poll, Waker},
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    task::{JoinHandle, yield_now},
};

use crate::{Seen, world::World};

/// Where a process meets the outside. A crash between two of these looks like a crash at one.
#[derive(Clone, Copy)]
pub enum Point {
    Read,
    BeforeCommit,
    AfterCommit,
    BeforeSend,
    AfterSend,
    AfterReply,
    AfterOutbox,
    AfterDelivery,
}

impl Point {
    /// Its crash, and how many times rarer faults are there. The common points would otherwise get them all.
    fn danger(self) -> (Seen, u64) {
        match self {
            Self::Read => (Seen::CrashAtRead, 1600),
            Self::BeforeCommit => (Seen::CrashBeforeCommit, 300),
            Self::AfterCommit => (Seen::CrashAfterCommit, 300),
            Self::BeforeSend => (Seen::CrashBeforeSend, 20),
            Self::AfterSend => (Seen::CrashAfterSend, 20),
            Self::AfterReply => (Seen::CrashAfterReply, 20),
            Self::AfterOutbox => (Seen::CrashAfterOutbox, 1),
            Self::AfterDelivery => (Seen::CrashAfterDelivery, 80),
        }
    }
}

enum Status {
    Running,
    Paused(Vec<Waker>),
    Dead,
}

pub struct Process {
    pub world: Arc<World>,
    /// False for a short-lived command on the host, which its operator would run again until it worked.
    pub is_fallible: bool,
    status: Mutex<Status>,
    death: Notify,
}

impl Process {
    pub fn new(world: &Arc<World>, is_fallible: bool) -> Arc<Self> {
        Arc::new(Self { world: world.clone(), is_fallible, status: Mutex::new(Status::Running), death: Notify::new() })
    }

    /// The task yields `None` if the process dies first.
    pub fn spawn<T: Send + 'static>(
        self: &Arc<Self>,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<Option<T>> {
        let (this, mut task) = (self.clone(), Box::pin(task));
        tokio::spawn(poll_fn(move |context| {
            match &mut *this.status.lock() {
                Status::Running => {}
                Status::Dead => return Poll::Ready(None),
                Status::Paused(waiting) => {
                    waiting.push(context.waker().clone());
                    return Poll::Pending;
                }
            }
            task.as_mut().poll(context).map(Some)
        }))
    }

    /// Lets time pass, and perhaps never returns.
    pub async fn step(self: &Arc<Self>, point: Point) {
        let (world, (crash, rarity)) = (&self.world, point.danger());
        world.count(Seen::Step);
        if self.is_fallible && world.strikes(world.weather.crashes * rarity, crash) {
            self.kill();
            yield_now().await;
        } else if self.is_fallible && world.strikes(world.weather.pauses * rarity, Seen::NodePaused) {
            self.pause();
            yield_now().await;
        } else if world.chance.one_in(3) {
            world.wait(1..20).await;
        }
    }

    pub fn kill(&self) {
        self.enter(Status::Dead);
        self.death.notify_one();
    }

    pub async fn died(&self) {
        self.death.notified().await;
    }

    pub fn is_running(&self) -> bool {
        matches!(*self.status.lock(), Status::Running)
    }

    fn pause(self: &Arc<Self>) {
        self.enter(Status::Paused(Vec::new()));
        let this = self.clone();
        tokio::spawn(async move {
            // Mostly between a lease and a timeout, where only the lease stops a permit.
            let millis = this.world.chance.pick(&[500..4_000, 4_000..6_000, 4_000..6_000, 6_000..45_000]);
            this.world.wait(millis.unwrap_or_default()).await;
            this.enter(Status::Running);
        });
    }

    fn enter(&self, next: Status) {
        let mut status = self.status.lock();
        if !matches!(*status, Status::Dead)
            && let Status::Paused(waiting) = std::mem::replace(&mut *status, next)
        {
            waiting.into_iter().for_each(Waker::wake);
        }
    }
}
