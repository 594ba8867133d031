//! Those who use atmost. Each tells the auditor what they asked for and what they were told.

pub mod billing;
pub mod caller;
pub mod operator;
pub mod reader;

use std::sync::Arc;

use atmost_core::{
    Command,
    call::{Call, State},
    id::KeyId,
    key::{Authority, CreateKey, Grant, Role, TokenHash},
};
use atmost_engine::{Engine, Error, store::CallFilter};

use crate::{node, world::World};

#[derive(Clone)]
pub struct Keys {
    operator: KeyId,
    /// Spends credit without making calls.
    shop: KeyId,
    /// These are revoked and replaced as the run goes.
    callers: [KeyId; 3],
    approvers: [KeyId; 2],
}

impl Keys {
    pub fn new() -> Self {
        Self { operator: KeyId(0), shop: KeyId(0), callers: [KeyId(0); 3], approvers: [KeyId(0); 2] }
    }

    pub async fn issue(world: &World, engine: Engine) -> Result<Self, Error> {
        let key = async |role| engine.run(new_key(world, role)).await.map(|key| key.id);
        Ok(Self {
            operator: key(Role::Operator).await?,
            shop: key(Role::Caller).await?,
            callers: [key(Role::Caller).await?, key(Role::Caller).await?, key(Role::Caller).await?],
            approvers: [key(Role::Approver).await?, key(Role::Approver).await?],
        })
    }
}

fn new_key(world: &World, role: Role) -> CreateKey {
    let hash = TokenHash::of(&world.chance.within(0..u64::MAX).to_string());
    CreateKey { by: Authority::Host, hash, grant: Grant::new("key", role) }
}

async fn run<C: Command>(world: &World, command: C) -> Result<C::Output, Error> {
    node::on_any(world, |node| async move { node.engine.run(command).await }).await
}

async fn ask<C: Command>(world: &World, command: C) -> Result<C::Output, Error> {
    node::on_any(world, |node| async move { node.engine.ask(command).await }).await
}

async fn list(world: &World, state: State) -> Result<Vec<Arc<Call>>, Error> {
    node::on_any(world, |node| async move {
        let (mut pages, mut calls) = (node.engine.calls(CallFilter::in_state(state)), Vec::new());
        while let Some(page) = pages.next().await? {
            calls.extend(page);
        }
        Ok(calls)
    })
    .await
}
