//! The keys that the host makes, since nobody has one yet or the operator's is lost.

use std::{path::PathBuf, sync::Arc};

use anyhow::Result;
use atmost_core::{
    key::{Authority, CreateKey, Grant, Key, RevokeKey, Role, TokenHash},
    row::Kind,
};
use atmost_engine::{Engine, store::Query};

use crate::{auth, data_folder::DataFolder};

const VARIABLE: &str = "ATMOST_OPERATOR_KEY";
const OPERATOR_FILE: &str = "operator.key";

pub async fn ensure(engine: &Engine, folder: &DataFolder) -> Result<()> {
    if let Some(token) = std::env::var(VARIABLE).ok().filter(|token| !token.trim().is_empty()) {
        return adopt(engine, token.trim()).await;
    }
    if engine.list::<Key>(Query::All { kind: Kind::Key, after: None, limit: 1 }).await?.is_empty() {
        // The files come first: a crash in between must not leave keys whose tokens nobody has.
        let (operator, caller) = (auth::new_token(), auth::new_token());
        for (file, token) in [(OPERATOR_FILE, &operator), ("caller.key", &caller)] {
            // One that is there belongs to another store, which may still need it.
            folder.read(file).map(|old| folder.write_secret(&format!("{file}.old"), old.trim())).transpose()?;
            folder.write_secret(file, token)?;
        }
        engine.run(create(&operator, "operator", Role::Operator)).await?;
        engine.run(create(&caller, "caller", Role::Caller)).await?;
        tracing::info!("wrote {OPERATOR_FILE} and caller.key into {}", folder.path.display());
    }
    Ok(())
}

/// Makes the variable's token an operator key. Changing the variable rotates it: the one before is revoked.
async fn adopt(engine: &Engine, token: &str) -> Result<()> {
    if token.len() < 24 {
        tracing::warn!("{VARIABLE} is short enough to guess; make one with `openssl rand -hex 24`");
    }
    let key = engine.run(create(token, VARIABLE, Role::Operator)).await?;
    if key.revoked_at.is_some() {
        tracing::warn!("the key in {VARIABLE} was revoked and stays so; set a new one");
        return Ok(());
    }
    let is_older = |other: &&Arc<Key>| {
        other.grant.name == VARIABLE && other.created_at < key.created_at && other.revoked_at.is_none()
    };
    for old in engine.list::<Key>(Query::all(Kind::Key)).await?.iter().filter(is_older) {
        engine.run(RevokeKey { by: Authority::Host, key: old.id }).await?;
    }
    Ok(())
}

pub async fn recover(engine: &Engine, folder: &DataFolder) -> Result<PathBuf> {
    let token = auth::new_token();
    engine.run(create(&token, "recovered operator", Role::Operator)).await?;
    folder.write_secret(OPERATOR_FILE, &token)
}

fn create(token: &str, name: &str, role: Role) -> CreateKey {
    CreateKey { by: Authority::Host, hash: TokenHash::of(token), grant: Grant::new(name, role) }
}
