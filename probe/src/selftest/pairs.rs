//! Runs two stressors at once, on two streams, and measures how each slows.

use std::time::Duration;

use anyhow::{Context as _, Result};
use gpuherd_protocol::sharing::Resource;

use super::verdict::{COUNT, Matrix};
use crate::cuda::{Context, Lane, POLL, STALL};
use crate::interrupt;
use crate::progress::Progress;
use crate::rate::{Mark, SETTLE_SECONDS};
use crate::stressors::{self, Intensity, Launch};

/// Of the progress bar, for one matrix.
pub const STEPS: usize = COUNT;

pub struct Rig {
    /// The first is measured, and the second is its neighbour.
    lanes: [Lane; 2],
    window_seconds: f64,
}

impl Rig {
    pub fn new([first, second]: [Context; 2], window_seconds: f64) -> Result<Self> {
        let lane = |context| {
            let sizes = Resource::ALL.map(|resource| strongest(resource, context).data_bytes);
            Lane::new(context, sizes.into_iter().max().unwrap_or(0))
        };
        Ok(Self { lanes: [lane(first)?, lane(second)?], window_seconds })
    }

    pub fn matrix(&mut self, place: &str, progress: &mut Progress) -> Result<Matrix> {
        let [own, other] = self.lanes.each_ref().map(|lane| lane.context);
        let mut matrix = Matrix::default();
        for (row, resource) in matrix.iter_mut().zip(Resource::ALL) {
            progress.begin(&format!("{} {place}", resource.label()));
            let launch = strongest(resource, own);
            let alone = self.rounds_per_second(&[launch])?;
            for (slowdown, neighbour) in row.iter_mut().zip(Resource::ALL) {
                *slowdown =
                    alone / self.rounds_per_second(&[launch, strongest(neighbour, other)])?;
            }
        }
        Ok(matrix)
    }

    /// The control: two kernels that merely took turns would slow each other too.
    pub fn beside_sleeper(&mut self) -> Result<[f64; COUNT]> {
        let (context, mut slowdowns) = (self.lanes[0].context, [0.0; COUNT]);
        for (slowdown, resource) in slowdowns.iter_mut().zip(Resource::ALL) {
            let launch = match resource {
                // At its strongest it leaves no room, by design.
                Resource::BlockScheduler => {
                    stressors::launch(resource, Intensity::WEAKEST, context.shape)
                }
                _ => strongest(resource, context),
            };
            let pair = [launch, stressors::sleeper_beside(launch, context.shape)];
            *slowdown = self.rounds_per_second(&[launch])? / self.rounds_per_second(&pair)?;
        }
        Ok(slowdowns)
    }

    /// Of the first launch, beside the second if there is one.
    fn rounds_per_second(&mut self, launches: &[Launch]) -> Result<f64> {
        for (lane, &launch) in self.lanes.iter_mut().zip(launches) {
            lane.start(launch)?;
        }
        let start = self.pump_until(SETTLE_SECONDS)?;
        let end = self.pump_until(start.seconds + self.window_seconds)?;
        self.lanes.iter_mut().try_for_each(Lane::stop)?;
        end.rounds_per_second_since(start).context("a stressor did no work")
    }

    fn pump_until(&mut self, seconds: f64) -> Result<Mark> {
        let limit = STALL + Duration::from_secs_f64(self.window_seconds);
        let reached = interrupt::wait_for(limit, POLL, || {
            self.lanes[1].pump()?;
            Ok(Some(self.lanes[0].pump()?).filter(|mark| mark.seconds >= seconds))
        })?;
        reached.with_context(|| format!("a stressor stalled for {STALL:?}"))
    }
}

fn strongest(resource: Resource, context: Context) -> Launch {
    stressors::launch(resource, Intensity::STRONGEST, context.shape)
}
