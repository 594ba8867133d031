//! Finds the key behind a request's token.

use std::{borrow::Cow, collections::HashMap, sync::Arc};

use atmost_core::{
    Refusal,
    key::{Key, TokenHash},
};
use atmost_engine::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine as _};
use http::{HeaderMap, HeaderName, header::AUTHORIZATION};
use parking_lot::RwLock;

/// Where SDKs put an API key.
pub static TOKEN_HEADERS: [HeaderName; 4] = [
    AUTHORIZATION,
    HeaderName::from_static("x-api-key"),
    HeaderName::from_static("xi-api-key"),
    HeaderName::from_static("x-goog-api-key"),
];

pub const TOKEN_PREFIX: &str = "atm_";
const MAX_REMEMBERED: usize = 100_000;

pub fn new_token() -> String {
    format!("{TOKEN_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 30]>()))
}

pub struct Keys {
    engine: Engine,
    remembered: RwLock<HashMap<TokenHash, Arc<Key>>>,
}

impl Keys {
    pub fn new(engine: Engine) -> Self {
        Self { engine, remembered: RwLock::default() }
    }

    /// The key as it was last seen. Enough before a command, which checks it again in its own commit.
    pub async fn recognise(&self, headers: &HeaderMap) -> Result<Arc<Key>, Refusal> {
        let remembered = hashes(headers).find_map(|hash| self.remembered.read().get(&hash).cloned());
        match remembered {
            Some(key) => Ok(key),
            None => self.verify(headers).await,
        }
    }

    /// The key as it is now, on every node.
    pub async fn verify(&self, headers: &HeaderMap) -> Result<Arc<Key>, Refusal> {
        for hash in hashes(headers) {
            let key = self.engine.get::<Key>(hash.key_id()).await?;
            let mut remembered = self.remembered.write();
            let Some(key) = key.filter(|key| key.hash == hash && key.revoked_at.is_none()) else {
                remembered.remove(&hash);
                continue;
            };
            if remembered.len() >= MAX_REMEMBERED {
                remembered.clear();
            }
            remembered.insert(hash, key.clone());
            return Ok(key);
        }
        Err(Refusal::Unauthorized)
    }
}

fn hashes(headers: &HeaderMap) -> impl Iterator<Item = TokenHash> {
    tokens(headers).map(|token| TokenHash::of(&token))
}

pub fn tokens(headers: &HeaderMap) -> impl Iterator<Item = Cow<'_, str>> {
    TOKEN_HEADERS.iter().filter_map(|name| token(headers.get(name)?.to_str().ok()?))
}

fn token(value: &str) -> Option<Cow<'_, str>> {
    match value.split_once(' ') {
        // As `curl -u TOKEN:` sends it.
        Some((scheme, credentials)) if scheme.eq_ignore_ascii_case("basic") => {
            let credentials = String::from_utf8(BASE64_STANDARD.decode(credentials).ok()?).ok()?;
            Some(credentials.split(':').next()?.to_owned().into())
        }
        Some((_scheme, token)) => Some(token.trim().into()),
        None => Some(value.into()),
    }
}
