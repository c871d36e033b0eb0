//! What a caller may do, whether they came with a token or a sign-in.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::error::{Error, Result};

/// Whose data a query is about. One can be made only from a row that was found, and every function
/// that touches tenant data takes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, sqlx::Type)]
#[sqlx(transparent)]
pub struct OrganisationId(i32);

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema, sqlx::Type,
)]
#[serde(rename_all = "lowercase")]
#[sqlx(type_name = "text", rename_all = "lowercase")]
pub enum Role {
    /// Sees the fleet, the findings and the scheduler.
    Viewer,
    /// Also acts for their own teams.
    Member,
    /// Does everything.
    Admin,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    ToSchema,
    sqlx::Type,
)]
#[serde(rename_all = "lowercase")]
#[sqlx(type_name = "text", rename_all = "lowercase")]
#[schema(as = TokenScope)]
pub enum Permission {
    /// The fleet, workloads, findings and the scheduler's state.
    Read,
    /// With `read`: amounts of money, even where they are hidden from all but admins.
    Costs,
    /// Asking for GPUs and managing allocations.
    Schedule,
    /// Pushing telemetry as any host.
    Ingest,
    /// Being exchanged for a token that pushes as one host.
    Enrol,
    /// Reporting clusters as their connector, and scheduling there for any team.
    Connect,
    /// Every route.
    Admin,
}

/// The teams that a caller acts for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Teams {
    All,
    Only(Vec<String>),
}

#[derive(Clone, Debug)]
pub struct Access {
    pub organisation: OrganisationId,
    /// An address, or a token's name and id, for the audit log.
    pub actor: String,
    pub permissions: Vec<Permission>,
    pub teams: Teams,
    pub(super) costs_are_hidden: bool,
    pub(super) credential: Credential,
}

/// What an [`Access`] rests on, by id.
#[derive(Clone, Copy, Debug)]
pub(super) enum Credential {
    Token(i64),
    SignIn(i64),
    Outside,
}

/// Whom figures are for. Without costs, they come as if nothing had a price.
#[derive(Clone, Copy, Debug)]
pub struct Audience {
    pub organisation: OrganisationId,
    pub sees_costs: bool,
}

impl OrganisationId {
    #[cfg(test)]
    pub const FIRST: Self = Self(1);

    pub fn number(self) -> i32 {
        self.0
    }

    pub fn admins(self) -> Audience {
        Audience { organisation: self, sees_costs: true }
    }
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Viewer, Self::Member, Self::Admin];

    pub fn name(self) -> &'static str {
        match self {
            Self::Viewer => "viewer",
            Self::Member => "member",
            Self::Admin => "admin",
        }
    }

    pub(super) fn rights(self, teams: Vec<String>) -> (Vec<Permission>, Teams) {
        match self {
            Self::Viewer => (vec![Permission::Read], Teams::Only(Vec::new())),
            Self::Member => (vec![Permission::Read, Permission::Schedule], Teams::Only(teams)),
            Self::Admin => (vec![Permission::Admin], Teams::All),
        }
    }
}

impl Permission {
    pub const ALL: [Self; 7] = [
        Self::Read,
        Self::Costs,
        Self::Schedule,
        Self::Ingest,
        Self::Enrol,
        Self::Connect,
        Self::Admin,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Costs => "costs",
            Self::Schedule => "schedule",
            Self::Ingest => "ingest",
            Self::Enrol => "enrol",
            Self::Connect => "connect",
            Self::Admin => "admin",
        }
    }

    pub(super) fn is_among(self, held: &[Self]) -> bool {
        held.contains(&self) || held.contains(&Self::Admin)
    }
}

impl Teams {
    pub fn has(&self, team: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(own) => own.iter().any(|own| own == team),
        }
    }

    pub fn allows(&self, team: &str) -> Result<()> {
        match self {
            Self::Only(own) if !self.has(team) => Err(Error::Forbidden(match own.is_empty() {
                true => "team: you act for no team; an admin can add you to one".into(),
                false => format!("team: you are limited to {own:?}; ask that team, or an admin"),
            })),
            _ => Ok(()),
        }
    }
}

impl Access {
    /// Somebody with no token and no sign-in, whose right has been checked another way.
    pub fn outside(organisation: OrganisationId, actor: &str) -> Self {
        let (permissions, teams) = Role::Admin.rights(Vec::new());
        let actor = actor.to_owned();
        Self {
            organisation,
            actor,
            permissions,
            teams,
            costs_are_hidden: false,
            credential: Credential::Outside,
        }
    }

    pub fn may(&self, permission: Permission) -> bool {
        permission.is_among(&self.permissions)
    }

    pub fn is_admin(&self) -> bool {
        self.may(Permission::Admin)
    }

    pub fn acts_for(&self, team: &str) -> bool {
        self.may(Permission::Schedule) && self.teams.has(team)
    }

    pub fn sees_costs(&self) -> bool {
        !self.costs_are_hidden || self.may(Permission::Costs)
    }

    /// For what is nothing but money.
    pub fn check_sees_costs(&self) -> Result<()> {
        match self.sees_costs() {
            true => Ok(()),
            false => Err(Error::Forbidden(
                "only admins, and tokens with the scope costs, see amounts of money here; ask an admin".into(),
            )),
        }
    }

    pub fn audience(&self) -> Audience {
        Audience { organisation: self.organisation, sees_costs: self.sees_costs() }
    }

    /// Whose allocations they may see.
    pub fn visible_teams(&self) -> &Teams {
        if self.may(Permission::Read) { &Teams::All } else { &self.teams }
    }

    /// The team to list, given the one that was asked for. Only a token lacks `read`, and it has at
    /// most one team.
    pub fn team_to_list(&self, asked: Option<&str>) -> Result<Option<String>> {
        let team = match self.visible_teams() {
            Teams::All => return Ok(asked.map(str::to_owned)),
            Teams::Only(own) => asked.or(own.first().map(String::as_str)).unwrap_or_default(),
        };
        self.teams.allows(team).map(|()| Some(team.to_owned()))
    }
}
