//! Where a job stands with the connector, from its mark and from Slurm's own state. A command that was cut
//! off leaves one of these too, so there is nothing else to recover.

use super::job::{Job, State};
use super::mark::Stage;
use super::settings::Settings;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Custody {
    /// Slurm's own business.
    None,
    /// It should be under an administrator's hold, with no pin, and is not yet.
    Loose,
    /// It is held for gpuherd, which is not to schedule it.
    Stray,
    Held,
    /// Released onto its nodes, and not yet running.
    Starting,
    Running,
    /// It has exited under notice, and must be requeued.
    Yielded,
}

pub fn of(job: &Job, settings: &Settings) -> Custody {
    let is_managed =
        job.gpus > 0 && !job.has_reservation && settings.manages_one_of(&job.partitions);
    match (job.state, job.stage()) {
        (_, Some(Stage::Free)) => Custody::None,
        _ if settings.manage.is_empty() => Custody::None,
        (State::Pending, Some(_)) if !is_managed => Custody::Stray,
        _ if !is_managed => Custody::None,
        // Somebody else's hold, and after the connector's hold an administrator's release.
        (State::Pending, None) if job.is_held => Custody::None,
        (State::Pending, Some(Stage::New | Stage::Waiting)) if !job.is_held => Custody::None,
        (State::Pending, Some(Stage::Waiting)) => Custody::Held,
        (State::Pending, Some(Stage::Started)) if !job.is_held => Custody::Starting,
        (State::Pending, _) => Custody::Loose,
        (
            State::Running | State::Completing,
            Some(Stage::Started | Stage::Yielding | Stage::Ending),
        ) => Custody::Running,
        (State::Exited, Some(Stage::Yielding)) => Custody::Yielded,
        _ => Custody::None,
    }
}
