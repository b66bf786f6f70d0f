//! A short, stable fingerprint of a text.

use std::{fmt, num::ParseIntError, str::FromStr};

use sha1::{Digest as _, Sha1};

/// The first four bytes of a SHA-1. It distinguishes values, but is no defence against forgery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest(u32);

impl Digest {
    pub fn of(text: &str) -> Self {
        let hash = Sha1::digest(text);
        Self(u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]))
    }
}

impl From<Digest> for u32 {
    fn from(digest: Digest) -> Self {
        digest.0
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}", self.0)
    }
}

impl FromStr for Digest {
    type Err = ParseIntError;

    fn from_str(hex: &str) -> Result<Self, Self::Err> {
        u32::from_str_radix(hex, 16).map(Self)
    }
}
