//! Changes to teams and their quotas. One that fails has changed nothing.

use std::collections::{BTreeMap, BTreeSet};

use gpuherd_protocol::scheduling::{Quota, Reason, State as Stage, Team};
use gpuherd_scheduler::PoolName;
use gpuherd_scheduler::words::counted;

use super::state::State;
use super::terms::{Edited, TeamTerms};
use crate::error::{Error, Result, require};

const MOST_TEAMS: usize = 1_000;

/// Why one of a team's quotas cannot be.
pub struct Misfit {
    pub team: String,
    /// The quota's place.
    pub at: usize,
    /// `None` if there is no such pool.
    pub field: Option<&'static str>,
    pub why: String,
}

impl From<Misfit> for Error {
    fn from(Misfit { at, field, why, .. }: Misfit) -> Self {
        Self::Invalid(format!(
            "quotas[{at}]{}: {why}",
            field.map(|name| format!(".{name}")).unwrap_or_default()
        ))
    }
}

impl State {
    pub fn team(&self, name: &str) -> Result<Team> {
        let missing =
            || Error::NotFound(format!("name: {}", no_such_team(name, self.terms.teams.values())));
        self.terms.teams.get(name).cloned().ok_or_else(missing)
    }

    pub fn put_team(&mut self, name: String, terms: TeamTerms) -> Result<Team> {
        self.put_teams(vec![terms.checked(name.clone())?])?;
        self.team(&name)
    }

    /// Whether those of these teams that are new could be added.
    pub fn check_room(&self, teams: &[Team]) -> Result<()> {
        let new = teams.iter().filter(|team| !self.terms.teams.contains_key(&team.name)).count();
        require!(
            self.terms.teams.len() + new <= MOST_TEAMS,
            "there would be over {MOST_TEAMS} teams; delete some"
        );
        Ok(())
    }

    /// All at once, so that quota can move from one to another.
    pub fn put_teams(&mut self, teams: Vec<Team>) -> Result<()> {
        self.check_room(&teams)?;
        self.check_fit(&teams)?;
        for mut team in teams {
            let before = self.terms.teams.get(&team.name);
            team.budget_borrow_limit = before.and_then(|own| own.budget_borrow_limit);
            if before == Some(&team) {
                continue;
            }
            let quota =
                |own: &Quota| format!("{} of {}", counted(own.gpus, "GPU"), PoolName::of(own));
            let quotas = Some(Vec::from_iter(team.quotas.iter().map(quota)).join(", "))
                .filter(|text| !text.is_empty());
            let text =
                format!("Quota: {}. Weight: {}.", quotas.as_deref().unwrap_or("none"), team.weight);
            let edited = Edited::Team(team.name.clone());
            self.terms.teams.insert(team.name.clone(), team);
            self.changed(edited, Reason::new("team_set", text));
        }
        Ok(())
    }

    /// Whether all quotas would pack into their pools, with these teams in place of their namesakes.
    pub fn check_fit(&mut self, teams: &[Team]) -> Result<(), Misfit> {
        let site = self.built().planner.site();
        let after =
            BTreeMap::from_iter(site.teams.iter().chain(teams).map(|team| (&team.name, team)));
        let mut checked = BTreeSet::new();
        for team in teams {
            for (at, quota) in team.quotas.iter().enumerate().filter(|(_, quota)| quota.gpus > 0) {
                let name = PoolName::of(quota);
                let misfit = |field, why| Misfit { team: team.name.clone(), at, field, why };
                let pool = site
                    .pools
                    .binary_search(&name)
                    .map_err(|_| misfit(None, site.no_such_pool()))?;
                let gpus_of = |team: &Team| {
                    team.quotas.iter().find(|own| name.is_of(own)).map_or(0, |own| own.gpus)
                };
                // In a pool that has shrunk, quotas can still be lowered one by one.
                let before = site.team(&team.name).map_or(0, |own| gpus_of(&site.teams[own]));
                if quota.gpus > before
                    && checked.insert(pool)
                    && let Some(why) = site
                        .overbooking(pool, &Vec::from_iter(after.values().copied().map(gpus_of)))
                {
                    return Err(misfit(Some("gpus"), format!("{why}; lower this or another")));
                }
            }
        }
        Ok(())
    }

    /// The teams that are named get these limits on their borrowing, and all others none.
    pub fn limit_by_budget(&mut self, limits: &BTreeMap<String, u32>) {
        let mut changes = Vec::new();
        for team in self.terms.teams.values_mut() {
            let limit = limits.get(&team.name).copied();
            if std::mem::replace(&mut team.budget_borrow_limit, limit) != limit {
                changes.push((team.name.clone(), limit));
            }
        }
        for (name, limit) in changes {
            let reason = limit.map_or(
                Reason::new("budget_open", "Its budget no longer limits its borrowing."),
                |gpus| {
                    Reason::new(
                        "budget_spent",
                        format!("Its budget is spent, so it may borrow {}.", counted(gpus, "GPU")),
                    )
                },
            );
            self.changed(Edited::Team(name), reason);
        }
    }

    /// Its tokens go with it.
    pub fn delete_team(&mut self, name: String) -> Result<()> {
        self.team(&name)?;
        let own = self.records.values().filter(|record| record.request.team == name);
        let live = own.filter(|record| record.state() != Stage::Ended).count();
        if live > 0 {
            let live = counted(live, "live allocation");
            return Err(Error::Conflict(format!("name: {name:?} has {live}; end them first")));
        }
        self.terms.teams.remove(&name);
        self.changed(Edited::Team(name), Reason::new("team_deleted", "The team was deleted."));
        Ok(())
    }
}

pub(super) fn no_such_team<'a>(name: &str, teams: impl IntoIterator<Item = &'a Team>) -> String {
    let known =
        Vec::from_iter(teams.into_iter().take(20).map(|team| team.name.as_str())).join(", ");
    let known = if known.is_empty() { known } else { format!("use one of {known}, or ") };
    format!(
        "there is no team {name:?}; {known}make it on the Scheduler page or with PUT /api/v1/teams"
    )
}
