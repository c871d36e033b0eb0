//! A simulated week of a busy fleet, well and with faults planted in it.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use gpuherd::clock::from_unix;
use gpuherd::demo::hardware::{self, A100, H100, L40S, Load};
use gpuherd::findings::{Finding, Standing, rules};
use gpuherd::ingest;
use gpuherd::telemetry::{DAY, HOUR};
use gpuherd_protocol::Metric::{self, *};
use gpuherd_protocol::{Batch, DeviceSample, Holder, Host, Sample, Unread, Xid};

use super::{STEP, Ward};
use crate::fixtures::block_on;

const GPUS: u16 = 4;
/// Faults go on the H100s. After them come an A100 trainer, and a service that sleeps for eleven hours.
const H100_HOSTS: usize = 3;
const HOSTS: usize = H100_HOSTS + 2;

/// The rule that must find it, its length in hours, the GPUs that it touches, and their readings.
type Fault = (&'static str, i64, std::ops::Range<u16>, &'static [(Metric, f64)]);

const IDLE: &[(Metric, f64)] =
    &[(GraphicsActivity, 0.0), (SmActivity, 0.0), (TensorActivity, 0.0), (Power, 70.0)];
const HUNG: &[(Metric, f64)] = &[
    (GraphicsActivity, 100.0),
    (SmActivity, 12.0),
    (DramActivity, 0.0),
    (TensorActivity, 0.0),
    (Fp32Activity, 0.0),
    (Fp16Activity, 0.0),
    (Power, 125.0),
    (PcieRx, 1e6),
    (PcieTx, 1e6),
    (NvlinkRx, 1e6),
    (NvlinkTx, 1e6),
];

/// With those about the scheduler, budgets and sharing, which have their own tests, this is every rule.
const FAULTS: [Fault; 29] = [
    ("unallocated", 26, 0..4, IDLE),
    ("fits_smaller", 26, 0..1, &[(GraphicsActivity, 18.0), (SmActivity, 8.0), (MemoryUsed, 6e9)]),
    ("allocated_idle", 12, 0..4, IDLE),
    ("partly_idle", 12, 1..4, IDLE),
    ("tensor_unused", 8, 0..4, &[(TensorActivity, 0.0), (Fp32Activity, 45.0)]),
    ("stalled", 3, 0..4, HUNG),
    ("unbooked_use", 3, 2..3, &[]),
    ("cpu_saturated", 4, 0..4, &[(GraphicsActivity, 25.0), (SmActivity, 18.0), (CpuTotal, 99.0)]),
    (
        "input_stalls",
        4,
        0..4,
        &[(GraphicsActivity, 25.0), (SmActivity, 18.0), (IoUtilization, 98.0)],
    ),
    ("low_sm_activity", 5, 0..4, &[(SmActivity, 15.0), (DramActivity, 9.0)]),
    ("straggler", 4, 3..4, &[(SmActivity, 35.0)]),
    ("link_bound", 4, 0..4, &[(PcieRx, 52e9), (SmActivity, 40.0)]),
    ("memory_full", 3, 0..4, &[(MemoryUsed, 85e9)]),
    (
        "thermal_throttling",
        2,
        1..2,
        &[
            (ThrottledByHeat, 70.0),
            (ThrottledByHardware, 70.0),
            (Temperature, 91.0),
            (SmClock, 1_200.0),
        ],
    ),
    ("power_brake", 2, 0..4, &[(ThrottledByHardware, 100.0), (SmClock, 500.0)]),
    ("ecc_uncorrectable", 1, 2..3, &[(EccUncorrected, 1.0)]),
    ("ecc_rising", 4, 2..3, &[(EccCorrected, 40.0), (EccCorrectedLifetime, 3_000.0)]),
    ("remap_pending", 2, 0..1, &[(RepairPending, 1.0)]),
    ("remap_failed", 2, 0..1, &[(RepairFailed, 1.0), (RepairPending, 1.0)]),
    ("xid_hardware", 1, 1..2, &[]),
    ("xid_warning", 1, 1..2, &[]),
    ("xid_application", 1, 1..2, &[]),
    ("link_errors", 3, 0..2, &[(NvlinkErrors, 400.0)]),
    ("link_narrow", 2, 3..4, &[(PcieLanes, 4.0)]),
    ("gpu_lost", 2, 3..4, &[]),
    ("gpu_needs_recovery", 2, 3..4, &[]),
    ("gpu_hotter", 4, 2..3, &[(Temperature, 86.0)]),
    ("gpu_slower", 3, 2..3, &[(SmClock, 1_300.0)]),
    ("host_silent", 2, 0..4, &[]),
];

struct Planted {
    host: usize,
    /// Seconds into the week.
    during: std::ops::Range<i64>,
    fault: Fault,
}

fn plant() -> Vec<Planted> {
    let mut free_from = [6 * HOUR; H100_HOSTS];
    let place = |(at, fault): (usize, Fault)| {
        let (host, from) = (at % H100_HOSTS, free_from[at % H100_HOSTS]);
        free_from[host] += (fault.1 + 7) * HOUR;
        Planted { host, during: from..from + fault.1 * HOUR, fault }
    };
    FAULTS.into_iter().enumerate().map(place).collect()
}

/// A job's number and load. Each loads its data for a while, then trains, and stops every hour for a
/// checkpoint and every three for an evaluation on its first GPU.
fn training(host: usize, gpu: u16, age: i64) -> Option<(i64, Load)> {
    let length = (7 + 6 * host as i64) * HOUR;
    let (turn, age) = (age / length, age % length);
    let mut rng = Rng::with_seed(turn as u64 * 10 + host as u64);
    let (start_up, gap) = (rng.i64(300..2_700), rng.i64(0..1_800));
    let full = Load {
        busy: 0.85 + 0.14 * rng.f64(),
        sm_share: 0.7 + 0.2 * rng.f64(),
        memory: 0.5 + 0.4 * rng.f64(),
        badly_cooled: false,
    };
    let load = match age {
        _ if age > length - gap => return None,
        _ if age < start_up => Load { memory: 0.01, ..Load::default() },
        _ if age % (3 * HOUR) < 1_500 && gpu == 0 => Load { busy: 0.6, sm_share: 0.4, ..full },
        // The other ranks wait at a barrier, which looks just like a hang.
        _ if age % (3 * HOUR) < 1_500 => Load { busy: 1.0, sm_share: 0.02, ..full },
        _ if age % HOUR < STEP => Load { busy: 0.0, ..full },
        _ => full,
    };
    Some((turn, load))
}

/// The week begins in the middle of its night.
fn serving(age: i64) -> Option<(i64, Load)> {
    let is_night = (age + 6 * HOUR) % DAY < 11 * HOUR;
    Some((
        0,
        Load {
            busy: if is_night { 0.0 } else { 0.6 },
            sm_share: 0.6,
            memory: 0.8,
            badly_cooled: false,
        },
    ))
}

fn batch(host: usize, began: i64, (from, to): (i64, i64), planted: &[Planted]) -> Batch {
    let (name, model) =
        (format!("gpu-{host}"), [&H100, &A100, &L40S][(host + 1).saturating_sub(H100_HOSTS)]);
    let devices =
        (0..GPUS).map(|index| model.device(format!("GPU-{host}-{index}"), index)).collect();
    let said = Host { id: name.clone(), name, managed_by: Some("slurm".into()), ..Host::default() };
    let mut batch = Batch { host: said, devices, ..Batch::default() };
    for time in (from..=to).step_by(STEP as usize).skip(1) {
        let (age, mut rng) =
            (time - began - 1, Rng::with_seed((time - began) as u64 + host as u64));
        let fault = planted.iter().find(|own| own.host == host && own.during.contains(&age));
        let (rule, _, touched, readings) =
            fault.map_or(("", 0, 0..0, &[][..]), |own| own.fault.clone());
        let metrics = hardware::host_readings(0.45, &mut rng);
        let mut sample = Sample {
            time: from_unix(time),
            interval_seconds: STEP as u32,
            metrics,
            devices: Vec::new(),
            unread: Vec::new(),
        };
        for device in &mut batch.devices {
            let (is_touched, steady) = (
                touched.contains(&device.index),
                Load { busy: 0.95, sm_share: 0.8, memory: 0.7, badly_cooled: false },
            );
            let work = match (fault, host + 1 == HOSTS) {
                (Some(_), _) => {
                    Some((format!("{rule}-{}", is_touched && rule == "fits_smaller"), steady))
                }
                (None, true) => {
                    serving(age).map(|(_, load)| (format!("serve-{}", device.index), load))
                }
                (None, false) => training(host, device.index, age)
                    .map(|(turn, load)| (format!("job-{host}-{turn}"), load)),
            };
            let (holder, load) = work
                .map(|(workload, load)| (Holder { workload, ..Holder::default() }, load))
                .unzip();
            let mut gpu = model.sample(
                &device.uuid,
                Vec::from_iter(holder),
                load.unwrap_or_default(),
                STEP as u32,
                &mut rng,
            );
            // A healthy card corrects the odd bit, and sends the odd packet again.
            gpu.metrics.set(EccCorrected, f64::from(rng.u8(..) == 0));
            gpu.metrics.set(PcieReplays, f64::from(rng.u8(..3)));
            device.recovery_action =
                (is_touched && rule == "gpu_needs_recovery").then(|| "reset_gpu".into());
            if is_touched {
                spoil(&mut gpu, &mut sample, rule, readings);
            }
            match is_touched && rule == "gpu_lost" {
                true => sample.unread.push(Unread { uuid: gpu.uuid, lost: true, xids: Vec::new() }),
                false => sample.devices.push(gpu),
            }
        }
        batch.samples.extend((rule != "host_silent").then_some(sample));
    }
    batch
}

fn spoil(gpu: &mut DeviceSample, sample: &mut Sample, rule: &str, readings: &[(Metric, f64)]) {
    for &(metric, value) in readings {
        let of = if matches!(metric, CpuTotal | IoUtilization) {
            &mut sample.metrics
        } else {
            &mut gpu.metrics
        };
        of.set(metric, value);
    }
    let xid = |code| Xid { time: sample.time, code, message: String::new() };
    match rule {
        "unallocated" | "unbooked_use" => gpu.holders.clear(),
        "xid_hardware" => gpu.xids.extend([xid(119), xid(45)]),
        "xid_warning" => gpu.xids.push(xid(94)),
        "xid_application" => gpu.xids.push(xid(31)),
        _ => {}
    }
}

/// When the week began, and every finding that opened in it. The rules run each hour, and are never told
/// what is planted.
async fn live_through(planted: &[Planted]) -> (i64, Vec<Finding>) {
    let ward = Ward::open().await;
    let began = ward.now();
    while ward.now() < began + 7 * DAY {
        let span = ward.wait(HOUR).await;
        for host in 0..HOSTS {
            ingest::accept(
                &ward.lab.store,
                ward.lab.organisation,
                batch(host, began, span, planted),
            )
            .await
            .unwrap();
        }
        ward.pass().await;
    }
    let all = ward.findings(&Standing::ALL).await;
    ward.lab.close().await;
    (began, all)
}

#[test]
fn a_healthy_week_gives_no_finding() {
    let (_, found) = block_on(live_through(&[]));
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn every_planted_fault_gives_one_finding_which_closes_by_itself() {
    let planted = plant();
    let (began, found) = block_on(live_through(&planted));
    let mut by_rule = BTreeMap::<_, Vec<_>>::new();
    found.iter().for_each(|finding| by_rule.entry(&*finding.rule).or_default().push(finding));
    for Planted { host, during, fault: (rule, _, touched, _) } in &planted {
        let own = by_rule.remove(rule).unwrap_or_default();
        let [finding] = own[..] else { panic!("{rule} found {own:#?}") };
        let uuids = Vec::from_iter(touched.clone().map(|index| format!("GPU-{host}-{index}")));
        assert_eq!(finding.description.devices, uuids, "{rule}");
        let (opened, closed) = (
            finding.opened_at.timestamp() - began,
            finding.resolved_at.unwrap().timestamp() - began,
        );
        assert!(
            during.start < opened && opened <= during.end,
            "{rule} opened at {opened}, in {during:?}"
        );
        assert!(
            during.end < closed && closed <= during.end + 2 * HOUR,
            "{rule} closed at {closed}, after {during:?}"
        );
    }
    assert!(by_rule.is_empty(), "false alarms: {by_rule:#?}");

    let untried = rules::ALL
        .iter()
        .map(|rule| rule.name)
        .filter(|&name| FAULTS.iter().all(|own| own.0 != name));
    assert_eq!(
        BTreeSet::from_iter(untried),
        ["could_be_elastic", "could_share", "over_budget", "quota_unused", "stranded"].into()
    );
}
