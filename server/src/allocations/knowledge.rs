//! Keeps the planner told of the profiles and pairings of its fractions, and of what is usually asked for.

use std::collections::BTreeSet;
use std::sync::Arc;

use gpuherd_scheduler::{Knowledge, Millis, Mix};
use sqlx::PgConnection;

use super::state::State;
use super::{record, request};
use crate::accounts::OrganisationId;
use crate::error::Result;
use crate::sharing;

/// A profile that is new lets waiting work start within this time.
const FRESH: Millis = 5_000;
const RECENT_REQUESTS: i64 = 1_000;

impl State {
    /// It asks nothing of the database where there are no fractions.
    pub(super) async fn update_knowledge(
        &mut self,
        db: &mut PgConnection,
        organisation: OrganisationId,
    ) -> Result<()> {
        let (now, newcomers) =
            (self.head.alive_at, Vec::from_iter(std::mem::take(&mut self.known.newcomers)));
        let is_fresh = self.known.loaded_at.is_some_and(|time| (now - time).abs() < FRESH);
        if is_fresh && newcomers.is_empty() {
            return Ok(());
        }
        if is_fresh && self.known.has_fractions {
            let more = sharing::knowledge(db, organisation, &newcomers).await?;
            if !more.profiles.is_empty() || !more.pairings.is_empty() {
                self.teach(|knowledge| knowledge.add(more));
            }
            return Ok(());
        }
        let fractions = self.records.values().filter(|own| own.request.share.is_some());
        let names =
            BTreeSet::from_iter(fractions.map(|own| request::profile_name(own.id, &own.request)));
        (self.known.loaded_at, self.known.has_fractions) = (Some(now), !names.is_empty());
        let mut all = Knowledge::default();
        if self.known.has_fractions {
            all = sharing::knowledge(db, organisation, &Vec::from_iter(names)).await?;
            let recent = record::recent_requests(db, organisation, RECENT_REQUESTS).await?;
            let of_gpus = recent.iter().filter(|own| own.mig_profile.is_none());
            all.mix = Mix::of(&Vec::from_iter(of_gpus.map(request::shape)));
        }
        if all != *self.known.knowledge {
            self.teach(|knowledge| *knowledge = all);
        }
        Ok(())
    }

    pub(super) fn teach(&mut self, change: impl FnOnce(&mut Knowledge)) {
        // The planner lets go first, so that nothing is copied.
        self.built().planner.knowledge = Arc::default();
        change(Arc::make_mut(&mut self.known.knowledge));
        self.built().planner.knowledge = Arc::clone(&self.known.knowledge);
        self.needs_plan = true;
    }
}
