//! For an answer that takes so long that its caller's rights can end meanwhile.

use chrono::{DateTime, Utc};
use sqlx::PgPool;

use super::access::Credential;
use super::{Access, Teams, sign_ins, tokens};
use crate::error::{Error, Result};

impl Access {
    /// Fails if its token or its sign-in has ended, or has lost a right.
    pub async fn recheck(&self, pool: &PgPool, now: DateTime<Utc>) -> Result<()> {
        let current = match self.credential {
            Credential::Token(id) => tokens::access(pool, id, now).await?,
            Credential::SignIn(id) => sign_ins::access(pool, id, self.organisation, now).await?,
            Credential::Outside => return Ok(()),
        };
        match current {
            Some(current) if current.covers(self) => Ok(()),
            _ => Err(Error::Forbidden("its token or sign-in has ended, or lost a right".into())),
        }
    }

    fn covers(&self, other: &Self) -> bool {
        let sees_its_teams = match other.visible_teams() {
            Teams::All => *self.visible_teams() == Teams::All,
            Teams::Only(teams) => teams.iter().all(|team| self.visible_teams().has(team)),
        };
        self.organisation == other.organisation
            && sees_its_teams
            && other.permissions.iter().all(|&permission| self.may(permission))
            && (self.sees_costs() || !other.sees_costs())
    }
}
