//! How much GPU time each workload had, and for which team: what a replay of history is made from.

use rustc_hash::FxHashMap;

use super::filter::Filter;
use super::known::{Cells, Known};
use super::query::{Grouping, Question};
use super::scan::Fleet;
use super::sieve::Sieve;
use super::usage::names;
use crate::error::{Error, Result};
use crate::ownership::TEAM;
use crate::telemetry::{WHOLE, Window};

pub struct Tenures {
    pub teams: Vec<Option<String>>,
    /// By workload number: its team's place, and its GPU-seconds.
    pub workloads: FxHashMap<i64, (usize, f64)>,
    /// Active time that no workload is known for.
    pub unattributed_gpu_seconds: f64,
}

impl Fleet<'_> {
    pub async fn tenures(&self, window: Window, filter: &Filter, most: usize) -> Result<Tenures> {
        let questions =
            [Grouping::Workload, Grouping::tag(TEAM)].map(|by| Question::new(filter, by, &[]));
        let plan = self.plan(window, &questions).await?;
        let (mut sieve, mut kept) =
            (Sieve::new(filter, &questions[1].grouping, &self.books), Vec::new());
        let mut workloads = FxHashMap::<i64, (usize, f64)>::default();
        let add = |known: &Known, cells: &Cells| {
            sieve.sift(known, cells, &mut kept)?;
            for own in &kept {
                let (cell, rollup) = (own.cell as usize, &cells.rollup);
                let held = rollup.time.total.at(cell) - rollup.time.unallocated.at(cell);
                let (team, seconds) = workloads.entry(rollup.workloads.id_at(cell)).or_default();
                (*team, *seconds) = (own.group as usize, *seconds + held as f64 / f64::from(WHOLE));
            }
            match workloads.len() <= most {
                true => Ok(()),
                false => {
                    Err(Error::Invalid(format!("days: gives over {most} jobs; ask for fewer days")))
                }
            }
        };
        drop(self.scan(&plan, add).await?);
        let unattributed_gpu_seconds = workloads.remove(&0).unwrap_or_default().1;
        Ok(Tenures { teams: names(sieve), workloads, unattributed_gpu_seconds })
    }
}
