use argon2::password_hash::phc::PasswordHash;
use argon2::{Argon2, PasswordHasher, PasswordVerifier};
use tokio::task::spawn_blocking;

use crate::error::{Result, require};
use crate::gate::Gate;

const LENGTH: std::ops::RangeInclusive<usize> = 12..=1_024;

/// Each hash takes 19 MiB and a core.
static HASHING: Gate = Gate::new(2, "sign-ins");

pub fn check(password: &str) -> Result<()> {
    require!(
        LENGTH.contains(&password.chars().count()),
        "password: needs {} to {} characters",
        LENGTH.start(),
        LENGTH.end()
    );
    Ok(())
}

pub async fn hash(password: String) -> Result<String> {
    check(&password)?;
    let hashed = limited(move || Argon2::default().hash_password(password.as_bytes())).await?;
    Ok(hashed.map_err(|error| anyhow::anyhow!("cannot hash a password: {error}"))?.to_string())
}

/// Takes as long without a hash, so that the time does not tell which addresses have accounts.
pub async fn verify(password: String, hash: Option<String>) -> Result<bool> {
    limited(move || match hash.and_then(|hash| PasswordHash::new(&hash).ok()) {
        Some(hash) => Argon2::default().verify_password(password.as_bytes(), &hash).is_ok(),
        None => {
            std::hint::black_box(Argon2::default().hash_password(password.as_bytes()).ok());
            false
        }
    })
    .await
}

/// The slot goes with the work, which runs on even if its client leaves.
async fn limited<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let slot = HASHING.enter().await?;
    Ok(spawn_blocking(move || (work(), slot)).await?.0)
}
