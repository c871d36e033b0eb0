//! The model's prediction, with its reasons in words. It is pure.

use gpuherd_protocol::sharing::{Evidence, Mode, Verdict};
use gpuherd_scheduler::sharing::{
    self, Contention, Gpu, Memory, Outcome, Prediction, Profile, Sharer,
};
use serde::Serialize;
use utoipa::ToSchema;

use super::pairings::Observation;
use crate::format::{percent, quantity};
use crate::models;

pub(super) struct Subject {
    pub name: Option<String>,
    pub profile: Profile,
    pub budget_percent: f64,
    pub is_latency_critical: bool,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = SharingAdvice)]
pub struct Advice {
    /// The worst of the workloads' own, and of memory's.
    pub verdict: Verdict,
    /// Sentences.
    pub reasons: Vec<String>,
    /// In the question's order.
    pub workloads: Vec<Forecast>,
}

/// It has no figures if memory does not fit.
#[derive(Debug, Default, Serialize, ToSchema)]
#[schema(as = SharingForecast)]
pub struct Forecast {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    /// Shared time over solo time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slowdown: Option<f64>,
    /// The least and the most that are likely. They are no bounds.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<f64>>)]
    pub range: Option<[f64; 2]>,
    /// A resource, `gpu_time` under time-slicing, or `sms` for a slice's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contention: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Evidence>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    /// Under MIG, such as `1g.10gb`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slice: Option<String>,
    #[serde(skip)]
    pub contention_label: Option<&'static str>,
}

pub(super) fn rounded(slowdown: f64) -> f64 {
    (slowdown * 1e4).round() / 1e4
}

pub(super) fn give(
    (model, memory_bytes): (&str, Option<u64>),
    mode: Mode,
    subjects: &[Subject],
    observed: &[Observation],
) -> Advice {
    let sharers = Vec::from_iter(subjects.iter().map(|own| Sharer {
        profile: &own.profile,
        most_slowdown: 1.0 + own.budget_percent / 100.0,
        is_latency_critical: own.is_latency_critical,
    }));
    let seen = |a: usize, b: usize| {
        let pair = (subjects[a].name.as_ref()?, subjects[b].name.as_ref()?);
        Some(observed.iter().find(|own| (&own.name, &own.neighbour) == pair)?.slowdown)
    };
    let gpu = Gpu { mode, memory_bytes };
    let prediction = sharing::predict(gpu, &sharers, seen);
    let hardware = (mode == Mode::Mig).then(|| mig_doubt(model)).flatten();
    let (verdict, mut reasons) =
        (prediction.verdict, Vec::from_iter(hardware.iter().map(|own| own.1.to_owned())));
    reasons.extend(of_all(gpu, subjects, &prediction));
    reasons.extend(
        subjects
            .iter()
            .zip(&prediction.outcomes)
            .enumerate()
            .filter_map(|(at, (own, outcome))| of_one(at, own, outcome)),
    );
    if reasons.is_empty() {
        reasons.push("Memory fits, and each workload's whole range is within its budget.".into());
    }
    let forecast = |(at, own): (usize, &Subject)| Forecast {
        profile: own.name.clone(),
        ..prediction
            .outcomes
            .get(at)
            .map_or_else(Forecast::default, |outcome| Forecast::of(outcome, memory_bytes))
    };
    Advice {
        verdict: hardware.map_or(verdict, |own| verdict.max(own.0)),
        reasons,
        workloads: subjects.iter().enumerate().map(forecast).collect(),
    }
}

impl Forecast {
    fn of(&Outcome { estimate, verdict, slice }: &Outcome, memory_bytes: Option<u64>) -> Self {
        let names = |contention| match contention {
            Contention::GpuTime => ("gpu_time", "turns on the GPU"),
            Contention::Multiprocessors => ("sms", "its slice's SMs"),
            Contention::Resource(own) => (own.name(), own.label()),
        };
        let (contention, contention_label) = estimate.contention.map(names).unzip();
        Self {
            profile: None,
            slowdown: Some(rounded(estimate.slowdown)),
            range: Some([estimate.low, estimate.high].map(rounded)),
            evidence: Some(estimate.evidence),
            verdict: Some(verdict),
            slice: slice.map(|own| own.name(memory_bytes)),
            contention,
            contention_label,
        }
    }
}

fn mig_doubt(model: &str) -> Option<(Verdict, &'static str)> {
    match models::find(model).map(|own| own.has_mig) {
        Some(true) => None,
        Some(false) => Some((Verdict::DoNotShare, "This model has no MIG.")),
        None => Some((
            Verdict::MeasureFirst,
            "This model is not known to be cut into sevenths, as is assumed here. `nvidia-smi mig -lgip` lists its slices.",
        )),
    }
}

fn of_all(gpu: Gpu, subjects: &[Subject], prediction: &Prediction) -> Vec<String> {
    let bytes = |all: u64| quantity("B", all as f64);
    let (needed, has) = (
        bytes(subjects.iter().filter_map(|own| own.profile.memory_bytes).sum()),
        gpu.memory_bytes.map(bytes),
    );
    let memory = match (prediction.memory, has) {
        (Memory::Fits, _) => None,
        (Memory::TooLittle, _) if gpu.mode == Mode::Mig => Some(format!(
            "No set of slices on one GPU gives each its memory, which is {needed} in all."
        )),
        (Memory::TooLittle, Some(has)) => {
            Some(format!("Memory does not fit: they need {needed}, and the GPU has {has}."))
        }
        (Memory::Tight, Some(has)) => Some(format!(
            "Memory is tight: they need {needed} of {has}, and a peak between samples could take the rest."
        )),
        (_, None) => Some("The GPU's memory is not known, so they may not fit.".into()),
        (Memory::Unknown, _) => {
            Some("Some workload's memory is not measured, so they may not fit.".into())
        }
    };
    let slices = prediction.lacks_slices.then(|| {
        "The slices that they need for their budgets are more than one GPU has.".to_owned()
    });
    let overloads = prediction.overloads.iter().map(|(own, load)| {
        format!("Together they want {} of the {}.", percent(100.0 * load), own.label())
    });
    memory.into_iter().chain(slices).chain(overloads).collect()
}

fn of_one(
    at: usize,
    subject: &Subject,
    &Outcome { estimate, verdict, .. }: &Outcome,
) -> Option<String> {
    let (name, budget) = (
        subject.name.clone().unwrap_or_else(|| format!("Workload {}", at + 1)),
        subject.budget_percent,
    );
    let is_counted = estimate.evidence < Evidence::Probes;
    Some(match verdict {
        Verdict::LikelySafe => return None,
        _ if estimate.evidence == Evidence::NotMeasured && subject.profile.busy.is_none() => {
            format!(
                "{name} has no measured activity on this model, so it is taken to be 100% busy. Run it alone first."
            )
        }
        Verdict::DoNotShare => format!(
            "{name} would take {:.2} times as long, which is over its budget of {budget}%.",
            estimate.slowdown
        ),
        _ if subject.is_latency_critical && is_counted => format!(
            "{name} is latency-critical, and counters cannot promise a latency. Probe them all."
        ),
        _ if estimate.has_blind_spot && is_counted => format!(
            "{name} could lose its cache or wait for room on the SMs, which counters do not show. Probe them all."
        ),
        _ if estimate.has_blind_spot => {
            format!("{name} and its neighbours have not been probed on every resource.")
        }
        _ if estimate.high > 1.0 + budget / 100.0 => format!(
            "{name} could take {:.2} times as long, which is over its budget of {budget}%.",
            estimate.high
        ),
        _ => return None,
    })
}
