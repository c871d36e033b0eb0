//! How quick a prediction is, and how the estimate from probes fares on Gavel's measured pairs (Narayanan et
//! al., OSDI 2020). Those have no stressors, so each job in turn stands in for one.

use std::collections::{BTreeMap, BTreeSet};
use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use gpuherd_protocol::sharing::{Curve, Mode, Point, Probe, Resource, Verdict};
use gpuherd_scheduler::sharing::{Gpu, Outcome, Profile, Sharer, outcomes, predict};
use serde_json::Value;

use crate::Report;

const ROUNDS: u32 = 200_000;
const MOST_SLOWDOWN: f64 = 1.2;
/// Beside itself. The model takes a stressor to have 2.
const FILLING_SLOWDOWN: f64 = 1.8;

/// The first job's throughput beside the second, over its own alone, and at most 1.
type Pairs<'a> = BTreeMap<(&'a str, &'a str), f64>;

/// One job beside another, neither of the reference's model.
struct Case<'a> {
    models: [&'a str; 2],
    measured: f64,
    /// At each of [`scales`]. The reference is no full stressor, so its pressure needs one.
    estimates: Vec<f64>,
    unscaled: Outcome,
    /// If the pair was called likely safe: whether both were within the budget.
    was_safe: Option<bool>,
}

pub fn measure_speed(report: &mut Report) {
    println!("Predicting");
    let mut counted = Profile::default();
    (counted.busy, counted.memory_bytes) = (Some(0.3), Some(1 << 30));
    Resource::ALL.into_iter().for_each(|resource| counted.set_load(resource, Some(0.2)));
    let mut probed = counted;
    probed.add_probe(&probe(Mode::Mps, &Resource::ALL, 1.3, 1.2));
    for (what, mode, profile, count) in [
        ("a pair from counters", Mode::TimeSlice, counted, 2),
        ("a pair from probes", Mode::Mps, probed, 2),
        ("four from probes", Mode::Mps, probed, 4),
        ("seven MIG slices", Mode::Mig, counted, 7),
    ] {
        let (sharers, started) = (vec![sharer(&profile); count], Instant::now());
        for _ in 0..ROUNDS {
            black_box(predict(
                Gpu { mode, memory_bytes: Some(80 << 30) },
                black_box(&sharers),
                |_, _| None,
            ));
        }
        report.line(
            what,
            started.elapsed().as_secs_f64() * 1e6 / f64::from(ROUNDS),
            "µs",
            Some(10.0),
        );
    }
}

pub fn measure_accuracy(file: &Path, report: &mut Report) -> Result<()> {
    let text = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let all: Value = serde_json::from_slice(&text)?;
    for gpu in ["v100", "p100", "k80"] {
        let pairs = pairs(&all[gpu]).with_context(|| format!("the file has no {gpu}"))?;
        let jobs = BTreeSet::from_iter(pairs.keys().map(|pair| pair.0));
        let fills =
            |job: &&str| pairs.get(&(job, job)).is_some_and(|own| own * FILLING_SLOWDOWN <= 1.0);
        let filling = BTreeSet::from_iter(jobs.iter().copied().filter(fills));
        for (which, references) in [("any job", jobs), ("a job that fills it", filling)] {
            println!(
                "Gavel's pairs on the {gpu}, beside {which}: mean error in throughput, median of {} references",
                references.len()
            );
            let each = references.into_iter().map(|reference| cases(&pairs, reference));
            score(&Vec::from_iter(each.filter(|own| !own.is_empty())), report);
        }
    }
    Ok(())
}

fn score(each: &[Vec<Case>], report: &mut Report) {
    let over_references =
        |score: &dyn Fn(&[Case]) -> f64| 100.0 * median(each.iter().map(|own| score(own)));
    report.line("a constant", over_references(&|own| held_out(own, constant)), "% of solo", None);
    report.line(
        "probes, with a fitted scale",
        over_references(&|own| held_out(own, scaled)),
        "% of solo",
        None,
    );
    let shipped = |own: &[Case]| error(own.iter(), |case| case.unscaled.estimate.slowdown.recip());
    report.line("probes, as shipped", over_references(&shipped), "% of solo", None);
    let passed = Vec::from_iter(each.iter().flatten().filter_map(|case| case.was_safe));
    let kept = passed.iter().filter(|&&was_safe| was_safe).count();
    println!("  {kept} of the {} pairs that it called likely safe were within 20%", passed.len());
}

/// Of jobs on one GPU. A pair with a zero was not measured.
fn pairs(of_gpu: &Value) -> Option<Pairs<'_>> {
    let mut pairs = Pairs::new();
    for (job, beside) in of_gpu.as_object()?.iter().filter(|(job, _)| job.ends_with(", 1)")) {
        let solo = beside["null"].as_f64()?;
        for (other, both) in beside.as_object()? {
            if let (Some(own @ 1e-9..), Some(1e-9..)) = (both[0].as_f64(), both[1].as_f64()) {
                pairs.insert((job, other), (own / solo).min(1.0));
            }
        }
    }
    Some(pairs)
}

/// `ResNet-18` of `('ResNet-18 (batch size 16)', 1)`.
fn model(job: &str) -> &str {
    job.trim_start_matches("('").split([' ', '\'']).next().unwrap_or(job)
}

fn scales() -> impl Iterator<Item = f64> {
    (-12..=12).map(|step| 1.5_f64.powi(step))
}

fn probe(mode: Mode, resources: &[Resource], slowdown: f64, stressor_slowdown: f64) -> Probe {
    let point = Point {
        intensity_percent: 100.0,
        slowdown,
        p90_slowdown: None,
        stressor_slowdown: Some(stressor_slowdown),
    };
    Probe {
        mode,
        curves: resources.iter().map(|&resource| Curve { resource, points: vec![point] }).collect(),
    }
}

fn sharer(profile: &Profile) -> Sharer<'_> {
    Sharer { profile, most_slowdown: MOST_SLOWDOWN, is_latency_critical: false }
}

fn cases<'a>(pairs: &Pairs<'a>, reference: &'a str) -> Vec<Case<'a>> {
    let profile = |job: &'a str, scale: f64| {
        let (own, references) =
            (pairs.get(&(job, reference))?.recip(), pairs.get(&(reference, job))?.recip());
        let mut profile = Profile::default();
        profile.add_probe(&probe(
            Mode::TimeSlice,
            &Resource::ALL[..1],
            own,
            1.0 + scale * (references - 1.0),
        ));
        Some(profile)
    };
    let case = |(&(job, other), &measured): (&(&'a str, &'a str), &f64)| {
        let at = |scale| {
            Some(outcomes(
                Mode::TimeSlice,
                &[sharer(&profile(job, scale)?), sharer(&profile(other, scale)?)],
                |_, _| None,
            ))
        };
        let models =
            Some([job, other].map(model)).filter(|own| !own.contains(&model(reference)))?;
        let estimates = scales()
            .map(|scale| Some(at(scale)?[0].estimate.slowdown.recip()))
            .collect::<Option<_>>()?;
        let (both, least) = (at(1.0)?, measured.min(*pairs.get(&(other, job))?));
        let is_passed = job <= other && both.iter().all(|own| own.verdict == Verdict::LikelySafe);
        Some(Case {
            models,
            measured,
            estimates,
            unscaled: both[0],
            was_safe: is_passed.then_some(least * MOST_SLOWDOWN >= 1.0),
        })
    };
    pairs.iter().filter_map(case).collect()
}

/// Each job is predicted by a fit that has seen no pair with its model.
fn held_out(cases: &[Case], fit: fn(&[&Case], &Case) -> f64) -> f64 {
    error(cases.iter(), |case| {
        fit(
            &Vec::from_iter(cases.iter().filter(|other| !other.models.contains(&case.models[0]))),
            case,
        )
    })
}

fn constant(seen: &[&Case], _: &Case) -> f64 {
    median(seen.iter().map(|case| case.measured))
}

fn scaled(seen: &[&Case], case: &Case) -> f64 {
    let errors = (0..case.estimates.len())
        .map(|at| (error(seen.iter().copied(), |own| own.estimates[at]), at));
    case.estimates[errors.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(0, |best| best.1)]
}

fn error<'a>(
    cases: impl ExactSizeIterator<Item = &'a Case<'a>>,
    estimate: impl Fn(&Case) -> f64,
) -> f64 {
    let count = cases.len() as f64;
    cases.map(|case| (estimate(case) - case.measured).abs()).sum::<f64>() / count
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}
