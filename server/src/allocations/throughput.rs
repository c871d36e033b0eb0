//! What follows from a report of throughput: a pair is remembered, and a borrower may have to move.

use gpuherd_protocol::scheduling::Throughput;
use gpuherd_scheduler::{JobId, Phase, millis};

use super::speed::{Lasting, Stint};
use super::state::State;
use crate::error::{Result, require};
use crate::sharing::pairings::Observation;

const MOST_PER_SECOND: f64 = 1e18;
/// Between reports that count, unless borrowers may be stopped sooner than that anyway.
const SPACING_SECONDS: u32 = 30;

impl State {
    /// It does nothing to an allocation that holds no GPU.
    pub fn report_throughput(&mut self, id: JobId, report: Throughput) -> Result<()> {
        check(report)?;
        let (now, planner) = (self.now(), &self.built().planner);
        let spacing = millis(planner.site().settings.min_runtime_seconds.min(SPACING_SECONDS));
        let job = planner.job(id).filter(|job| !job.status.phase.is_queued());
        let Some((job, part)) = job.and_then(|job| Some((job, job.status.parts.first()?))) else {
            return Ok(());
        };
        let (host, neighbours) = (&planner.site().hosts[part.host], planner.neighbours(id));
        let (model, mode) = (planner.site().pools[host.pool].model.clone(), host.sharing_mode());
        let others = || neighbours.iter().filter_map(|&other| planner.job(other));
        // Until one that is leaving has gone, nobody else need go.
        let is_changing = others().chain([job]).any(|own| own.status.phase != Phase::Running);
        let latest = others().max_by_key(|own| (own.status.since, own.id)).map(|own| own.id);
        let most = job.shape.fraction.as_ref().and_then(|own| own.most_slowdown());
        let (is_pair, stint) =
            (neighbours.len() == 1, Stint { started: job.status.since, neighbours });

        let speed = self.edit(id).map(|record| record.progress.speed.get_or_insert_default());
        let lasting = speed.and_then(|speed| {
            speed.counts(now, spacing).then(|| speed.report(stint, &model, report))?
        });
        let Some(Lasting { slowdown, is_worst_yet }) = lasting.filter(|_| !is_changing) else {
            return Ok(());
        };
        let (is_breach, mut mover) = (most.is_some_and(|most| slowdown > most), None);
        if is_breach {
            self.tell(|planner| mover = planner.separate(id));
        }
        if is_breach && (is_worst_yet || mover.is_some()) {
            let then = mover.map_or("All on its GPU are reserved, so they stay".into(), |own| {
                format!("Allocation {own} moves")
            });
            self.note(id, "slowed", format!("It takes {slowdown:.2} times as long as alone, which breaks its budget. {then}."));
        }
        // In a crowd only a breach teaches anything, and it is put down to the one that moves.
        if mover.is_some() || is_worst_yet && (is_pair || is_breach) {
            let blamed = mover.filter(|&own| own != id).or(latest);
            if let Some((name, neighbour)) =
                self.profile_of(id).zip(blamed.and_then(|own| self.profile_of(own)))
            {
                let observed_at = self.wall_time(now);
                let seen = Observation { name, neighbour, model, mode, slowdown, observed_at };
                self.teach(|knowledge| knowledge.remember(&seen.name, seen.pairing()));
                self.changes.observations.push(seen);
            }
        }
        Ok(())
    }

    fn profile_of(&mut self, id: JobId) -> Option<String> {
        Some(self.built().planner.job(id)?.shape.fraction.as_ref()?.profile.clone())
    }
}

fn check(Throughput { per_second, solo_per_second }: Throughput) -> Result<()> {
    require!(
        (0.0..=MOST_PER_SECOND).contains(&per_second),
        "per_second: is {per_second}; give 0 or more, up to 1e18"
    );
    let solo = solo_per_second.unwrap_or(1.0);
    require!(
        solo > 0.0 && solo <= MOST_PER_SECOND,
        "solo_per_second: is {solo}; give more than 0, up to 1e18"
    );
    Ok(())
}
