//! Nodes that share a store say that they are alive. One that falls silent is never taken over: its calls turn ambiguous.

use serde::{Deserialize, Serialize};

use crate::{Command, Period, Stop, Time, Txn, id::NodeId, row::Name};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub id: NodeId,
    /// On the store's clock. A node without a row is dead too.
    pub alive_until: Time,
}

pub struct Heartbeat {
    pub node: NodeId,
    pub lease: Period,
}

impl Command for Heartbeat {
    type Output = ();

    fn names(&self, names: &mut Vec<Name>) {
        names.push(Name::Node(self.node));
    }

    fn decide(&self, tx: &mut Txn) -> Result<(), Stop> {
        tx.put(self.node, Node { id: self.node, alive_until: tx.now() + self.lease });
        Ok(())
    }
}

/// Removes a node that is known to have ended, or has long been silent.
pub struct Forget(pub NodeId);

impl Command for Forget {
    type Output = ();

    fn names(&self, names: &mut Vec<Name>) {
        names.push(Name::Node(self.0));
    }

    fn decide(&self, tx: &mut Txn) -> Result<(), Stop> {
        tx.delete(Name::Node(self.0));
        Ok(())
    }
}
