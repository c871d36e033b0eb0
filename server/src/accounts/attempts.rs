//! Limits on guessing passwords, counted in the database so that replicas share them.

use std::net::IpAddr;

use chrono::{DateTime, TimeDelta, Utc};
use ipnet::IpNet;
use sqlx::{PgConnection, PgPool};

use super::secret;
use crate::error::{Error, Result};

const WINDOW: TimeDelta = TimeDelta::minutes(15);
/// From one address, from one address at one account, and at one account. Each counts only what the
/// one before let through, so that a stranger at one address cannot lock the owner out.
const MOST: [(i32, &str); 3] = [
    (50, "from this address"),
    (10, "at this account from this address"),
    (100, "at this account"),
];

/// It is counted before the password is checked, so that guesses in parallel count too.
#[must_use]
pub struct Attempt(Vec<Vec<u8>>);

impl Attempt {
    pub async fn begin(
        pool: &PgPool,
        address: IpAddr,
        email: &str,
        now: DateTime<Utc>,
    ) -> Result<Self> {
        // One subscriber has a whole /64.
        let network = IpNet::new(address.to_canonical(), 64).map_or(address, |net| net.network());
        let keys = [format!("{network} "), format!("{network} @{email}"), format!("@{email}")];
        let keys = keys.map(|key| secret::hash(&key));
        // Nor can many strangers together, where the owner is signed in.
        let query = sqlx::query_scalar(
            "SELECT EXISTS (SELECT FROM sign_ins JOIN users ON users.id = user_id WHERE email = $1 AND address = $2)",
        );
        let is_familiar: bool = query.bind(email).bind(address.to_string()).fetch_one(pool).await?;
        let keys = keys[..keys.len() - usize::from(is_familiar)].to_vec();
        for (key, (most, whose)) in keys.iter().zip(MOST) {
            let query = sqlx::query_as(
                "INSERT INTO attempts VALUES ($1, 1, $3) ON CONFLICT (key) DO UPDATE
                 SET count = CASE WHEN attempts.expires_at > $2 THEN attempts.count + 1 ELSE 1 END,
                     expires_at = CASE WHEN attempts.expires_at > $2 THEN attempts.expires_at ELSE $3 END
                 RETURNING count, expires_at",
            );
            let (count, until): (i32, DateTime<Utc>) =
                query.bind(key).bind(now).bind(now + WINDOW).fetch_one(pool).await?;
            if count > most {
                let retry_seconds = (until - now).num_seconds().max(1).cast_unsigned();
                let minutes = retry_seconds.div_ceil(60);
                let why =
                    format!("there have been {most} tries {whose}; try again in {minutes} min");
                return Err(Error::Limited { why, retry_seconds });
            }
        }
        Ok(Self(keys))
    }

    /// The right password is no guess.
    pub async fn succeed(self, pool: &PgPool) -> Result<()> {
        for key in self.0 {
            let query = sqlx::query("UPDATE attempts SET count = count - 1 WHERE key = $1");
            query.bind(key).execute(pool).await?;
        }
        Ok(())
    }
}

/// Those that all addresses together made at an account.
pub(super) async fn forget(db: &mut PgConnection, email: &str) -> Result<()> {
    let query = sqlx::query("DELETE FROM attempts WHERE key = $1");
    Ok(query.bind(secret::hash(&format!("@{email}"))).execute(db).await.map(drop)?)
}
