//! SHA-256 over fields. What goes into a stored digest is part of the storage format.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use sha2::{Digest as _, Sha256};

use crate::Text;

/// The first `N` bytes of a SHA-256. Indexes use 16; whatever binds a payload uses all 32.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest<const N: usize = 16>(pub [u8; N]);

pub type Fingerprint = Digest<32>;

/// Hashes a sequence of fields. Each is prefixed with its length, so no two sequences read alike.
#[derive(Clone)]
pub struct Hasher(Sha256);

impl Hasher {
    pub fn new(purpose: &str) -> Self {
        Self(Sha256::new()).field(purpose)
    }

    pub fn field(mut self, bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref();
        self.0.update((bytes.len() as u32).to_be_bytes());
        self.0.update(bytes);
        self
    }

    pub fn number(self, number: impl Into<i64>) -> Self {
        self.field(number.into().to_be_bytes())
    }

    pub fn finish<const N: usize>(self) -> Digest<N> {
        Digest(*self.0.finalize().first_chunk().expect("a digest is at most 32 bytes"))
    }
}

impl<const N: usize> AsRef<[u8]> for Digest<N> {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl<const N: usize> fmt::Display for Digest<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = &mut [0; 64][..N * 2];
        hex::encode_to_slice(self.0, digits).expect("two digits fit each byte");
        f.write_str(str::from_utf8(digits).expect("hex digits are ASCII"))
    }
}

impl<const N: usize> fmt::Debug for Digest<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<const N: usize> Serialize for Digest<N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de, const N: usize> Deserialize<'de> for Digest<N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut bytes = [0; N];
        hex::decode_to_slice(Text::deserialize(deserializer)?, &mut bytes).map_err(D::Error::custom)?;
        Ok(Self(bytes))
    }
}
