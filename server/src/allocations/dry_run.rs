//! Tries a request on a copy of the planner.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use gpuherd_protocol::scheduling::{Class, Placement, Reason, Request, State as Stage};
use gpuherd_scheduler::{Fraction, Job, Millis, Planner};
use serde::Serialize;
use sqlx::PgPool;
use utoipa::ToSchema;

use super::layout::Layout;
use super::record::wall_time;
use super::request;
use super::state::{Built, State};
use crate::accounts::OrganisationId;
use crate::error::Result;
use crate::sharing;

/// What would happen to a request that was made now.
#[derive(Debug, Serialize, ToSchema)]
pub struct DryRun {
    /// `running` if it would start at once, and otherwise `queued`.
    pub state: Stage,
    pub preemptible: bool,
    /// Where it would start, at once or when its victims have left.
    pub placement: Vec<Placement>,
    pub evicts: Vec<Victim>,
    pub reason: Reason,
    pub estimated_start: Option<DateTime<Utc>>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Victim {
    pub id: String,
    pub team: String,
    /// All that it holds.
    pub gpus: u32,
    /// It would lose some hosts and run on.
    pub shrinks: bool,
}

pub(super) struct Rehearsal {
    planner: Planner,
    layout: Arc<Layout>,
    job: Job,
    paused: Millis,
}

impl State {
    pub(super) fn rehearse(&mut self, mut request: Request) -> Result<Rehearsal> {
        request::check(&mut request)?;
        let ((_, job), paused) = (self.admit(request, None)?, self.head.paused);
        let Built { planner, layout } = self.built();
        Ok(Rehearsal { planner: planner.clone(), layout: Arc::clone(layout), job, paused })
    }
}

impl Rehearsal {
    pub async fn look_up_profile(
        &mut self,
        pool: &PgPool,
        organisation: OrganisationId,
    ) -> Result<()> {
        if let Some(Fraction { profile, .. }) = &self.job.shape.fraction {
            let more = sharing::knowledge(
                &mut *pool.acquire().await?,
                organisation,
                std::slice::from_ref(profile),
            )
            .await?;
            Arc::make_mut(&mut self.planner.knowledge).add(more);
        }
        Ok(())
    }

    pub fn run(self) -> DryRun {
        let Self { planner, layout, job, paused } = self;
        let (class, preview) = (job.shape.class, planner.preview(job));
        let victims = preview.victims.into_iter().filter_map(|(id, shrinks)| {
            let job = planner.job(id)?;
            let team = layout.site.teams[job.team].name.clone();
            Some(Victim { id: id.to_string(), team, gpus: job.gpus(), shrinks })
        });
        let parts = preview.status.parts.iter();
        DryRun {
            state: if preview.status.phase.is_queued() { Stage::Queued } else { Stage::Running },
            preemptible: !preview.status.reserved && class != Class::Reserved,
            placement: parts.map(|part| layout.held(part).placement(paused)).collect(),
            evicts: victims.collect(),
            reason: preview.reason,
            estimated_start: preview.start.map(|time| wall_time(time, paused)),
        }
    }
}
