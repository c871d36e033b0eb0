//! What the advisor is asked, and where it finds out about each workload.

use gpuherd_protocol::Metric;
use gpuherd_protocol::sharing::Mode;
use serde::Deserialize;
use utoipa::ToSchema;

use super::advice::{self, Advice, Subject};
use super::profiles::{self, Entry};
use super::{BUDGET_PERCENT, MOST_BUDGET_PERCENT, pairings, runs};
use crate::accounts::OrganisationId;
use crate::error::{Error, Result, check_text, require};
use crate::telemetry::Store;

/// As many as MPS serves.
pub const MOST_WORKLOADS: usize = 48;
/// Each is a read of the rollups.
const MOST_BY_NUMBER: usize = 8;
const MOST_BYTES: f64 = 1e15;

#[derive(Debug, Default, Deserialize, ToSchema)]
#[schema(as = SharingQuestion)]
pub struct Question {
    /// As the driver names it. Any will do for counters that are given here.
    pub model: String,
    /// By default, what a profile has seen of that model.
    #[schema(value_type = Option<u64>)]
    pub memory_total_bytes: Option<f64>,
    /// `time_slice` by default.
    #[serde(default)]
    pub mode: Mode,
    /// 20, which is the default, means a slowdown of at most 1.2. From 0 to 1000.
    pub budget_percent: Option<f64>,
    /// From 1 to 48.
    pub workloads: Vec<Neighbour>,
}

/// Each figure is from a run alone, and replaces the profile's. What is left out is not measured.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, ToSchema)]
#[schema(as = SharingWorkload)]
pub struct Neighbour {
    /// A profile's name, such as `vision/train`.
    pub profile: Option<String>,
    /// Or a workload's number, for the profile that its page shows. At most 8 in a question.
    pub workload: Option<i64>,
    pub graphics_activity_percent: Option<f64>,
    pub dram_activity_percent: Option<f64>,
    /// At its peak.
    #[schema(value_type = Option<u64>)]
    pub memory_used_bytes: Option<f64>,
    pub sm_activity_percent: Option<f64>,
    pub sm_occupancy_percent: Option<f64>,
    pub tensor_activity_percent: Option<f64>,
    pub fp32_activity_percent: Option<f64>,
    pub fp64_activity_percent: Option<f64>,
    /// In place of the question's.
    pub budget_percent: Option<f64>,
    /// Counters alone then never make it likely safe, and a probe's p90 counts.
    #[serde(default)]
    pub latency_critical: bool,
}

pub async fn answer(
    store: &Store,
    organisation: OrganisationId,
    question: &Question,
) -> Result<Advice> {
    question.check()?;
    let (mut subjects, mut memory_total_bytes) =
        (Vec::new(), question.memory_total_bytes.map(|bytes| bytes as u64));
    for (at, own) in question.workloads.iter().enumerate() {
        let in_place = |error| {
            if let Error::Invalid(why) = error {
                Error::Invalid(format!("workloads[{at}].{why}"))
            } else {
                error
            }
        };
        let Entry { name, mut sources, .. } =
            own.look_up(store, organisation, &question.model).await.map_err(in_place)?;
        let live = sources.live.get_or_insert_default();
        own.counters().for_each(|(metric, percent)| live.metrics.set(metric, percent));
        live.peak_memory_bytes =
            own.memory_used_bytes.map(|bytes| bytes as u64).or(live.peak_memory_bytes);
        memory_total_bytes = memory_total_bytes.or(live.memory_total_bytes);
        subjects.push(Subject {
            name: Some(name).filter(|name| !name.is_empty()),
            profile: sources.profile(),
            budget_percent: own
                .budget_percent
                .or(question.budget_percent)
                .unwrap_or(BUDGET_PERCENT),
            is_latency_critical: own.latency_critical,
        });
    }
    let names = Vec::from_iter(subjects.iter().filter_map(|own| own.name.clone()));
    let mut observed = pairings::of(&store.pool, organisation, &names).await?;
    observed.retain(|own| own.model == question.model && own.mode == question.mode);
    Ok(advice::give((&question.model, memory_total_bytes), question.mode, &subjects, &observed))
}

impl Question {
    fn check(&self) -> Result<()> {
        check_text(format_args!("model"), &self.model)?;
        within("memory_total_bytes", self.memory_total_bytes, 1.0, MOST_BYTES)?;
        within("budget_percent", self.budget_percent, 0.0, MOST_BUDGET_PERCENT.into())?;
        let (count, by_number) =
            (self.workloads.len(), self.workloads.iter().filter_map(|own| own.workload).count());
        require!(
            (1..=MOST_WORKLOADS).contains(&count),
            "workloads: has {count}; give 1 to {MOST_WORKLOADS}"
        );
        require!(
            by_number <= MOST_BY_NUMBER,
            "workloads: has {by_number} by number; give at most {MOST_BY_NUMBER}, and the rest by profile"
        );
        for (at, own) in self.workloads.iter().enumerate() {
            let field = |name: &str| format!("workloads[{at}].{name}");
            own.counters().try_for_each(|(metric, percent)| {
                within(&field(metric.name()), Some(percent), 0.0, 100.0)
            })?;
            within(&field("memory_used_bytes"), own.memory_used_bytes, 0.0, MOST_BYTES)?;
            within(&field("budget_percent"), own.budget_percent, 0.0, MOST_BUDGET_PERCENT.into())?;
            own.profile
                .iter()
                .try_for_each(|name| check_text(format_args!("workloads[{at}].profile"), name))?;
            require!(
                own.profile.is_none() || own.workload.is_none(),
                "workloads[{at}]: has a profile and a workload; keep one"
            );
        }
        Ok(())
    }
}

fn within(field: &str, value: Option<f64>, least: f64, most: f64) -> Result<()> {
    let value = value.unwrap_or(least);
    require!((least..=most).contains(&value), "{field}: is {value}; give {least} to {most}");
    Ok(())
}

impl Neighbour {
    fn counters(&self) -> impl Iterator<Item = (Metric, f64)> {
        let all = [
            (Metric::GraphicsActivity, self.graphics_activity_percent),
            (Metric::DramActivity, self.dram_activity_percent),
            (Metric::SmActivity, self.sm_activity_percent),
            (Metric::SmOccupancy, self.sm_occupancy_percent),
            (Metric::TensorActivity, self.tensor_activity_percent),
            (Metric::Fp32Activity, self.fp32_activity_percent),
            (Metric::Fp64Activity, self.fp64_activity_percent),
        ];
        all.into_iter().filter_map(|(metric, percent)| Some((metric, percent?)))
    }

    /// A name that nothing is known of is no error, since pairs are remembered under such names too.
    async fn look_up(
        &self,
        store: &Store,
        organisation: OrganisationId,
        model: &str,
    ) -> Result<Entry> {
        match (&self.profile, self.workload) {
            (Some(name), _) => profiles::get(&store.pool, organisation, name, model).await,
            (None, Some(number)) => runs::profile(store, organisation, number, model).await,
            (None, None) => Ok(Entry::default()),
        }
    }
}
