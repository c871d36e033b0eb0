//! Random secrets, which are stored only as hashes. They are too long to guess, so a fast hash does.

use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;

use crate::error::Result;

/// The prefix lets secret scanners find one that leaked.
pub fn generate() -> Result<String> {
    generate_with("gph_")
}

pub fn generate_with(prefix: &str) -> Result<String> {
    let random = ring::rand::generate::<[u8; 24]>(&SystemRandom::new());
    let random = random.map_err(|_| anyhow::anyhow!("the system gives no random numbers"))?;
    Ok(format!("{prefix}{}", hex::encode(random.expose())))
}

pub fn hash(secret: &str) -> Vec<u8> {
    digest(&SHA256, secret.as_bytes()).as_ref().to_vec()
}

/// Of one that somebody else made.
pub fn is_strong(secret: &str) -> bool {
    (32..=512).contains(&secret.len()) && secret.bytes().all(|byte| byte.is_ascii_graphic())
}
