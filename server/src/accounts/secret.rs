//! Random secrets, which are stored only as hashes. They are too long to guess, so a fast hash does.

use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;

use crate::error::Result;

pub fn generate() -> Result<String> {
    let random = ring::rand::generate::<[u8; 24]>(&SystemRandom::new());
    let random = random.map_err(|_| anyhow::anyhow!("the system gives no random numbers"))?;
    // The prefix lets secret scanners find one that leaked.
    Ok(format!("gph_{}", hex::encode(random.expose())))
}

pub fn hash(secret: &str) -> Vec<u8> {
    digest(&SHA256, secret.as_bytes()).as_ref().to_vec()
}
