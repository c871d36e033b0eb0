//! The model of what workloads on one GPU do to each other.

use fastrand::Rng;
use gpuherd_protocol::sharing::Verdict::{self, *};
use gpuherd_protocol::sharing::{Curve, Evidence, Mode, Point, Probe, Resource};
use gpuherd_scheduler::sharing::{
    Contention, Gpu, Memory, Prediction, Profile, Sharer, predict, propose,
};

const GIB: u64 = 1 << 30;
const CASES: u64 = 3_000;

pub fn counted(busy: f64, gib: u64) -> Profile {
    let mut profile = Profile::default();
    (profile.busy, profile.memory_bytes) = (Some(busy), Some(gib * GIB));
    profile
}

/// `on` gives its own slowdown and the stressor's.
pub fn probed(
    mut profile: Profile,
    mode: Mode,
    mut on: impl FnMut(Resource) -> Option<[f64; 2]>,
) -> Profile {
    let curve = |resource| {
        let [slowdown, stressor] = on(resource)?;
        let point = Point {
            intensity_percent: 100.0,
            slowdown,
            p90_slowdown: None,
            stressor_slowdown: Some(stressor),
        };
        Some(Curve { resource, points: vec![point] })
    };
    profile
        .add_probe(&Probe { mode, curves: Resource::ALL.into_iter().filter_map(curve).collect() });
    profile
}

fn gpu(mode: Mode) -> Gpu {
    Gpu { mode, memory_bytes: Some(80 * GIB) }
}

fn sharers(profiles: &[Profile]) -> Vec<Sharer<'_>> {
    profiles
        .iter()
        .map(|profile| Sharer { profile, most_slowdown: 1.2, is_latency_critical: false })
        .collect()
}

fn together(mode: Mode, profiles: &[Profile]) -> Prediction {
    predict(gpu(mode), &sharers(profiles), |_, _| None)
}

/// Workloads of which anything may be unknown.
struct Case {
    mode: Mode,
    each: Vec<(Profile, f64, bool)>,
    observed: Vec<Vec<Option<f64>>>,
}

impl Case {
    fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let (mode, count, scale) = (rng.choice(Mode::ALL).unwrap(), rng.usize(2..7), rng.f64());
        let share = |rng: &mut Rng| (rng.u8(..5) > 0).then(|| scale * rng.f64());
        let one = |rng: &mut Rng| {
            let mut profile = Profile::default();
            (profile.busy, profile.sm_activity) = (share(rng), share(rng));
            profile.memory_bytes = share(rng).map(|share| (share * 40.0) as u64 * GIB);
            Resource::ALL.into_iter().for_each(|own| profile.set_load(own, share(rng)));
            if rng.bool() {
                let is_complete = rng.bool();
                profile = probed(profile, mode, |_| {
                    (is_complete || rng.bool()).then(|| [(); 2].map(|()| 0.9 + scale * rng.f64()))
                });
            }
            (profile, 1.0 + rng.f64(), rng.u8(..5) == 0)
        };
        let each = (0..count).map(|_| one(rng)).collect();
        let seen = |rng: &mut Rng| (rng.u8(..3) == 0).then(|| 0.9 + scale * rng.f64());
        Self {
            mode,
            each,
            observed: (0..count).map(|_| (0..count).map(|_| seen(rng)).collect()).collect(),
        }
    }

    fn of(&self, members: &[usize]) -> Prediction {
        let sharer = |&at: &usize| {
            let (ref profile, most_slowdown, is_latency_critical) = self.each[at];
            Sharer { profile, most_slowdown, is_latency_critical }
        };
        predict(gpu(self.mode), &Vec::from_iter(members.iter().map(sharer)), |a, b| {
            self.observed[members[a]][members[b]]
        })
    }

    fn all(&self) -> Vec<usize> {
        (0..self.each.len()).collect()
    }
}

#[test]
fn a_job_alone_is_exactly_one() {
    for seed in 0..CASES {
        let own = Case::new(seed).of(&[0]).outcomes[0].estimate;
        assert_eq!([own.low, own.slowdown, own.high], [1.0; 3], "seed {seed}");
    }
}

#[test]
fn order_does_not_matter() {
    for seed in 0..CASES {
        let case = Case::new(seed);
        let (mut expected, mut order) = (case.of(&case.all()), case.all());
        Rng::with_seed(seed).shuffle(&mut order);
        expected.outcomes =
            order.iter().filter_map(|&at| expected.outcomes.get(at).copied()).collect();
        assert_eq!(case.of(&order), expected, "seed {seed}");
    }
}

#[test]
fn a_further_neighbour_never_helps() {
    let mut verdicts = std::collections::BTreeSet::new();
    for seed in 0..CASES {
        let case = Case::new(seed);
        for count in 1..case.each.len() {
            let (fewer, more) = (case.of(&case.all()[..count]), case.of(&case.all()[..=count]));
            assert!(more.verdict >= fewer.verdict, "seed {seed}: {fewer:?} {more:?}");
            verdicts.insert((case.mode, more.verdict));
            for (before, after) in fewer.outcomes.iter().zip(&more.outcomes) {
                let (was, is) = (before.estimate, after.estimate);
                assert!(
                    after.verdict >= before.verdict
                        && is.slowdown >= was.slowdown
                        && is.high >= was.high,
                    "seed {seed}: {was:?} {is:?}"
                );
                assert!(
                    [1.0, is.low, is.floor, is.slowdown, is.high].is_sorted(),
                    "seed {seed}: {is:?}"
                );
            }
        }
    }
    assert_eq!(verdicts.len(), 9, "each mode must reach each verdict: {verdicts:?}");
}

#[test]
fn counters_are_safe_only_with_margin() {
    for (activity, slowdown, verdict) in [
        (0.6, 1.005, LikelySafe),
        (0.9, 1.036, LikelySafe),
        (0.91, 1.038, MeasureFirst),
        (1.3, 1.173, MeasureFirst),
        (1.4, 1.225, DoNotShare),
        (2.0, 1.629, DoNotShare),
    ] {
        let all = together(Mode::TimeSlice, &[counted(activity / 2.0, 4); 2]);
        assert!((all.outcomes[0].estimate.slowdown - slowdown).abs() < 1e-3, "{all:?}");
        assert_eq!(all.verdict, verdict, "{activity}");
    }
}

#[test]
fn memory_is_a_hard_gate_and_unknown_is_not_zero() {
    let mut unknown = counted(0.1, 0);
    unknown.memory_bytes = None;
    for (other, memory, verdict, figures) in [
        (counted(0.1, 36), Memory::Fits, LikelySafe, 2),
        (counted(0.1, 40), Memory::Tight, MeasureFirst, 2),
        (unknown, Memory::Unknown, MeasureFirst, 2),
        (counted(0.1, 41), Memory::TooLittle, DoNotShare, 0),
    ] {
        let all = together(Mode::TimeSlice, &[counted(0.1, 40), other]);
        assert_eq!((all.memory, all.verdict, all.outcomes.len()), (memory, verdict, figures));
    }
    let mut unmeasured = counted(0.0, 1);
    unmeasured.busy = None;
    let all = together(Mode::TimeSlice, &[counted(0.0, 1), unmeasured]);
    assert_eq!(
        (all.verdict, all.outcomes[0].estimate.evidence),
        (MeasureFirst, Evidence::NotMeasured)
    );
}

#[test]
fn under_mps_counters_never_say_safe_and_do_not_condemn_small_kernels() {
    let mut narrow = counted(1.0, 1);
    narrow.sm_activity = Some(0.01);
    let verdicts = [counted(0.05, 1), narrow, counted(1.0, 1)]
        .map(|own| together(Mode::Mps, &[own; 2]).verdict);
    assert_eq!(verdicts, [MeasureFirst, MeasureFirst, DoNotShare]);
    assert_eq!(together(Mode::TimeSlice, &[narrow; 2]).verdict, DoNotShare);
}

#[test]
fn probes_outrank_counters_and_an_observed_pair_outranks_both() {
    let heavy_on = |heavy| {
        probed(counted(0.3, 1), Mode::Mps, move |own| {
            Some([if own == heavy { 2.0 } else { 1.0 }; 2])
        })
    };
    let (cached, computing) = (heavy_on(Resource::L2Cache), heavy_on(Resource::Fp64Pipeline));
    let judged = |pair: [Profile; 2], seen| -> (Verdict, Evidence) {
        let all = predict(gpu(Mode::Mps), &sharers(&pair), |_, _| seen);
        (all.verdict, all.outcomes[0].estimate.evidence)
    };
    assert_eq!(judged([cached, computing], None), (LikelySafe, Evidence::Probes));
    assert_eq!(judged([cached, cached], None), (DoNotShare, Evidence::Probes));
    assert_eq!(judged([cached, cached], Some(1.05)), (LikelySafe, Evidence::Observed));
    assert_eq!(judged([cached, computing], Some(1.5)), (DoNotShare, Evidence::Observed));
    assert_eq!(judged([cached, counted(0.1, 1)], None), (MeasureFirst, Evidence::Counters));
    let partly =
        probed(counted(0.3, 1), Mode::Mps, |own| (own == Resource::L1Cache).then_some([1.0; 2]));
    assert_eq!(judged([cached, partly], None), (MeasureFirst, Evidence::Probes));
    let contention = together(Mode::Mps, &[cached; 2]).outcomes[0].estimate.contention;
    assert_eq!(contention, Some(Contention::Resource(Resource::L2Cache)));
}

#[test]
fn under_time_slicing_a_neighbour_that_slows_a_stressor_may_slow_anybody() {
    let with = |stressor| probed(counted(0.3, 1), Mode::TimeSlice, |_| Some([1.0, stressor]));
    assert_eq!(
        [1.1, 1.5].map(|own| together(Mode::TimeSlice, &[with(1.0), with(own)]).verdict),
        [LikelySafe, MeasureFirst]
    );
}

#[test]
fn a_full_resource_only_worsens_a_verdict() {
    let mut copying = counted(0.3, 1);
    copying.set_load(Resource::MemoryBandwidth, Some(0.6));
    let all = together(Mode::TimeSlice, &[copying; 2]);
    assert_eq!(
        (all.verdict, all.overloads),
        (MeasureFirst, vec![(Resource::MemoryBandwidth, 1.2)])
    );
}

#[test]
fn proposals_use_the_mode_that_frees_most() {
    let mut narrow = counted(1.0, 5);
    narrow.sm_activity = Some(0.02);
    narrow.set_load(Resource::MemoryBandwidth, Some(0.01));
    let all = [narrow, narrow, narrow, counted(0.4, 30), counted(0.4, 42), counted(1.0, 5)];
    let proposed = |has_mig| {
        let found = propose((Some(80 * GIB), has_mig), &sharers(&all), |_, _| None);
        Vec::from_iter(
            found
                .iter()
                .map(|own| (own.mode, Vec::from_iter(own.members.iter().map(|member| member.0)))),
        )
    };
    assert_eq!(proposed(false), [(Mode::TimeSlice, vec![3, 4])]);
    assert_eq!(proposed(true), [(Mode::TimeSlice, vec![3, 4]), (Mode::Mig, vec![0, 1, 2])]);
    let slice = together(Mode::Mig, &all[..3]).outcomes[0].slice.unwrap();
    assert_eq!(slice.name(Some(80 * GIB)), "1g.10gb");
    assert_eq!(
        [7, 8].map(|count| together(Mode::Mig, &vec![narrow; count]).verdict),
        [LikelySafe, DoNotShare]
    );
}
