//! Things downstream that are built on a generation, such as a search index.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Subject;
use crate::{
    Command, Refusal, Stop, Text, Txn,
    id::KeyId,
    key::{self, Right},
    row::Name,
};

const MAX_DEPENDENTS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dependent {
    pub tenant: Text,
    pub subject: Text,
    pub name: Text,
    pub generation: u32,
    /// From a repurchase until it is put again with the new generation.
    pub is_stale: bool,
}

impl Subject {
    pub fn dependent_names(&self, tenant: &Text, subject: &Text) -> Vec<Name> {
        self.dependents.iter().map(|name| Name::Dependent((tenant.clone(), subject.clone(), name.clone()))).collect()
    }
}

pub struct PutDependent {
    pub by: KeyId,
    pub tenant: Text,
    pub subject: Text,
    pub name: Text,
    pub generation: u32,
}

impl Command for PutDependent {
    type Output = Arc<Dependent>;

    fn names(&self, names: &mut Vec<Name>) {
        names.extend([Name::Key(self.by), Name::Subject((self.tenant.clone(), self.subject.clone()))]);
    }

    fn decide(&self, tx: &mut Txn) -> Result<Arc<Dependent>, Stop> {
        let Self { by, tenant, subject: of, name, generation } = self;
        key::authorise(tx, *by, Right::Depend)?;
        let mut subject =
            tx.get::<Subject>((tenant.clone(), of.clone()))?.map(Arc::unwrap_or_clone).unwrap_or_default();
        let current = subject.generation.number();
        if *generation > current {
            let why =
                format!("{of:?} is at generation {current}; give the Atmost-Generation of the answers that were used");
            return Err(Refusal::Invalid(why).into());
        }
        if !subject.dependents.contains(name) {
            if subject.dependents.len() == MAX_DEPENDENTS {
                return Err(Refusal::TooLarge(format!("a subject may have {MAX_DEPENDENTS} dependents")).into());
            }
            subject.dependents.push(name.clone());
            tx.put((tenant.clone(), of.clone()), subject);
        }
        let (tenant, subject, name) = (tenant.clone(), of.clone(), name.clone());
        let key = (tenant.clone(), subject.clone(), name.clone());
        Ok(tx.put(key, Dependent { tenant, subject, name, generation: *generation, is_stale: *generation < current }))
    }
}
