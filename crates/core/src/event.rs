//! Events, written in the commit of their cause, and their deliveries, which are made afterwards at least once.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::{
    Command, Period, Refusal, Stop, Text, Time, Txn,
    due::{self, Task},
    id::{DeliveryId, EventId, KeyId},
    key::{self, Right},
    row::Name,
};

macro_rules! event_types {
    ($($variant:ident $name:tt,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
        pub enum EventType {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl EventType {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

event_types! {
    CallAmbiguous "call.ambiguous",
    CallApprovalRequired "call.approval_required",
    CallResolved "call.resolved",
    CallCompleted "call.completed",
    CallFailed "call.failed",
    CreditGranted "credit.granted",
    CreditRefunded "credit.refunded",
    CreditRefused "credit.refused",
    CreditRestored "credit.restored",
    CreditExpired "credit.expired",
    CreditLow "credit.low",
    SubjectRepurchased "subject.repurchased",
    SubjectSuperseded "subject.superseded",
    UpstreamPaused "upstream.paused",
    AuditFailed "audit.failed",
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub id: EventId,
    pub kind: EventType,
    pub at: Time,
    pub data: Value,
}

/// Which events one receiver wants.
#[derive(Clone, Debug)]
pub struct Subscription {
    pub receiver: Text,
    pub types: Vec<EventType>,
    /// `None` for every tenant's events, and those that belong to none.
    pub tenants: Option<Vec<Text>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DeliveryState {
    Pending,
    Delivered,
    /// The receiver said that the event itself is wrong, which trying again would not change.
    Rejected,
    Exhausted,
}

impl DeliveryState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Delivered => "delivered",
            Self::Rejected => "rejected",
            Self::Exhausted => "exhausted",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub id: DeliveryId,
    pub event: EventId,
    pub kind: EventType,
    pub receiver: Text,
    pub state: DeliveryState,
    pub attempts: u32,
    /// Failures since it last became pending: its place in the retry schedule.
    pub failures: u32,
    pub next_at: Option<Time>,
    pub last: Option<(Time, Tried)>,
}

/// What came of one attempt to deliver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tried {
    Status(u16),
    Error(Text),
}

pub(crate) fn raise(tx: &mut Txn, kind: EventType, tenant: Option<&Text>, mut data: Value) {
    if let Some(tenant) = tenant {
        data["tenant"] = tenant.as_str().into();
    }
    let event = tx.new_id();
    tx.reserve(Name::Event(event));
    tx.put(event, Event { id: event, kind, at: tx.now(), data });
    for Subscription { receiver, types, tenants } in &tx.context().subscriptions {
        if types.contains(&kind) && tenants.as_ref().is_none_or(|all| tenant.is_some_and(|it| all.contains(it))) {
            let (id, receiver, state, next_at) =
                (tx.new_id(), receiver.clone(), DeliveryState::Pending, Some(tx.now()));
            tx.reserve(Name::Delivery(id));
            keep(tx, Delivery { id, event, kind, receiver, state, attempts: 0, failures: 0, next_at, last: None });
        }
    }
}

fn keep(tx: &mut Txn, delivery: Delivery) -> Arc<Delivery> {
    due::set(tx, Task::Deliver(delivery.receiver.clone(), delivery.id), delivery.next_at);
    tx.put(delivery.id, delivery)
}

fn load(tx: &Txn, id: DeliveryId) -> Result<Delivery, Stop> {
    Ok(Arc::unwrap_or_clone(tx.get(id)?.ok_or_else(|| Refusal::not_found("delivery", id))?))
}

pub struct RecordDelivery {
    pub delivery: DeliveryId,
    pub tried: Tried,
    /// The waits between attempts, already jittered.
    pub retry: Vec<Period>,
    /// The receiver's `Retry-After`.
    pub not_before: Option<Period>,
}

impl Command for RecordDelivery {
    type Output = ();

    fn names(&self, names: &mut Vec<Name>) {
        names.push(Name::Delivery(self.delivery));
    }

    fn decide(&self, tx: &mut Txn) -> Result<(), Stop> {
        let mut delivery = load(tx, self.delivery)?;
        let wait =
            self.retry.get(delivery.failures as usize).map(|wait| self.not_before.unwrap_or_default().max(*wait));
        (delivery.state, delivery.next_at) = match (&self.tried, wait) {
            (Tried::Status(200..=299), _) => (DeliveryState::Delivered, None),
            (Tried::Status(status @ 400..=499), _) if ![408, 409, 425, 429].contains(status) => {
                (DeliveryState::Rejected, None)
            }
            (_, Some(wait)) => (DeliveryState::Pending, Some(tx.now() + wait)),
            (_, None) => (DeliveryState::Exhausted, None),
        };
        delivery.attempts += 1;
        delivery.failures += u32::from(delivery.state != DeliveryState::Delivered);
        delivery.last = Some((tx.now(), self.tried.clone()));
        keep(tx, delivery);
        Ok(())
    }
}

/// Delivers again now, whatever became of it before, with the whole retry schedule ahead.
pub struct Redeliver {
    pub by: KeyId,
    pub delivery: DeliveryId,
}

impl Command for Redeliver {
    type Output = Arc<Delivery>;

    fn names(&self, names: &mut Vec<Name>) {
        names.extend([Name::Key(self.by), Name::Delivery(self.delivery)]);
    }

    fn decide(&self, tx: &mut Txn) -> Result<Arc<Delivery>, Stop> {
        key::authorise(tx, self.by, Right::Operate)?;
        let delivery = load(tx, self.delivery)?;
        Ok(keep(tx, Delivery { state: DeliveryState::Pending, failures: 0, next_at: Some(tx.now()), ..delivery }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        credit::audit::FinishAudit,
        due::{Claim, Due, Unclaim},
        id::{Ids, NodeId},
        testing::World,
        txn::Context,
    };

    /// A world with one event, which only the first of three receivers wants.
    fn raised() -> (World, DeliveryId) {
        let wants =
            |receiver: &str, kind, tenants| Subscription { receiver: receiver.into(), types: vec![kind], tenants };
        let subscriptions = vec![
            wants("all", EventType::AuditFailed, None),
            wants("other type", EventType::CreditLow, None),
            wants("one tenant", EventType::AuditFailed, Some(vec!["default".into()])),
        ];
        let mut world = World { context: Arc::new(Context { ids: Ids::new(0, 0), subscriptions }), ..World::new() };
        world.run(FinishAudit { problems: 0 }).unwrap();
        world.run(FinishAudit { problems: 1 }).unwrap();
        let [delivery] = &world.all::<Delivery>()[..] else { panic!("one delivery was expected") };
        let id = delivery.id;
        (world, id)
    }

    #[test]
    fn a_delivery_is_retried_until_it_is_taken_refused_or_out_of_tries() {
        use DeliveryState::*;
        let cases: [(&[u16], _); 5] = [
            (&[204], Delivered),
            (&[400], Rejected),
            (&[429], Pending),
            (&[500, 200], Delivered),
            (&[500, 302], Exhausted),
        ];
        for (statuses, state) in cases {
            let (mut world, delivery) = raised();
            for status in statuses {
                let (tried, retry) = (Tried::Status(*status), vec![Period::seconds(5)]);
                world.run(RecordDelivery { delivery, tried, retry, not_before: Some(Period::seconds(9)) }).unwrap();
            }
            let after = world.get::<Delivery>(delivery);
            assert_eq!((after.state, after.attempts as usize), (state, statuses.len()));
            assert_eq!(after.next_at, (state == Pending).then(|| world.now + Period::seconds(9)));
            let again = world.run(Redeliver { by: world.operator, delivery }).unwrap();
            assert_eq!((again.state, again.failures, again.next_at), (Pending, 0, Some(world.now)));
        }
    }

    #[test]
    fn a_due_task_is_claimed_once_and_freed_only_from_its_claimant() {
        let (mut world, delivery) = raised();
        let (task, one, other) = (Task::Deliver("all".into(), delivery), NodeId(1), NodeId(2));
        assert_eq!(world.run(Claim(Task::Audit, one)), Ok(false), "it is due tomorrow");
        assert_eq!([one, other].map(|node| world.run(Claim(task.clone(), node))), [Ok(true), Ok(false)]);
        world.run(Unclaim(task.clone(), other)).unwrap();
        assert_eq!(world.get::<Due>(task.clone()).claimed_by, Some(one));
        world.run(Unclaim(task.clone(), one)).unwrap();
        assert_eq!(world.run(Claim(task, other)), Ok(true));
    }
}
