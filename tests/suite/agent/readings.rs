//! Readings that other monitors get wrong: MIG, stuck and impossible values, and counters.

use gpuherd_protocol::Metric;
use gpuherd_tests::{Agent, Server};
use serde_json::json;

use super::{MIB, has_gpus, held_by, reading};
use crate::fixtures::{H100, INGEST, assert_figures, funnel_with, number};

const SLICES: &str = "slices = [
    { instance_id = 2, units = 3, busy_percent = 90, sm_percent = 70, processes = [{ pid = 1, memory_mib = 100 }] },
    { instance_id = 3, units = 2, processes = [{ pid = 2, memory_mib = 10 }] },
    { instance_id = 9, units = 1, busy_percent = 100, sm_percent = 129 },
]";

#[test]
fn slices_are_parts_of_one_card_whose_power_and_price_count_once() {
    let batch = Agent::new(&format!("[[gpus]]\n{SLICES}")).once(&[]);
    assert_eq!(held_by(&batch), ["pid 1", "pid 2", ""]);
    let card = &batch.samples[0].devices[0];
    let of_slices = |metric| Vec::from_iter(card.slices.iter().map(|own| own.metrics.get(metric)));
    assert_eq!(of_slices(Metric::SmActivity), [Some(70.0), Some(0.0), None]);
    assert_eq!(of_slices(Metric::MemoryUsed), [100, 10, 0].map(|mib| Some((mib * MIB) as f64)));
    assert_eq!(of_slices(Metric::Power), [None; 3]);
    let bookable = card
        .slices
        .iter()
        .filter(|own| own.uuid.as_ref().is_some_and(|uuid| uuid.starts_with("MIG-")));
    assert_eq!(
        Vec::from_iter(bookable.filter_map(|own| own.profile.as_deref())),
        ["3g.40gb", "2g.20gb", "1g.10gb"]
    );
    assert_eq!(
        [Metric::Power, Metric::GraphicsActivity].map(|own| card.metrics.get(own)),
        [Some(70.0), None]
    );

    let server = Server::start(&["serve"]);
    server.api.post("/api/v1/prices", &json!({"model": H100, "per_gpu_hour": 7.0})).json();
    server.api.post(INGEST, &json!(batch)).json();
    let hours = f64::from(batch.samples[0].interval_seconds) / 3_600.0;
    let funnel = funnel_with(&server.api, "", hours);
    assert_figures(&funnel["cost"], &json!({"total": 7.0 * hours, "unknown": 0}));
    for (state, sevenths) in [("active", 4.0), ("idle", 2.0), ("unallocated", 1.0)] {
        assert!((number(&funnel["cost"][state]) / hours - sevenths).abs() < 1e-3, "{funnel}");
    }
    let rows = server.api.get("/api/v1/fleet?by=host").json();
    assert!((number(&rows["rows"][0]["metrics"]["power_watts"]) - 70.0).abs() < 1e-6);
}

#[test]
fn a_slice_without_gpm_has_no_activity_rather_than_none_of_it() {
    let batch =
        Agent::new(&format!("[[gpus]]\nmodel = 'a100'\n{SLICES}\n[[gpus]]\nslices = []")).once(&[]);
    let [sliced, unsliced] = &batch.samples[0].devices[..] else { panic!("two GPUs") };
    assert!(sliced.slices.iter().all(|own| own.metrics.get(Metric::GraphicsActivity).is_none()));
    assert_eq!(held_by(&batch), ["pid 1", "pid 2", "", ""]);
    assert_eq!(unsliced.slices[0].id, "unsliced");
}

#[test]
fn impossible_and_stuck_readings_are_absent() {
    let batch = Agent::new(
        "gpus = [{ model = 'a100', busy_percent = 808334905 }, { busy_percent = 95, gpm_stuck = true },\n\
                 { gpm_stuck = true, watts = 640 }, { watts = 130 }]",
    )
    .once(&[]);
    let activity = [0, 1, 2, 3].map(|gpu| reading(&batch, gpu, Metric::GraphicsActivity));
    assert_eq!(activity, [None, Some(95.0), None, Some(0.0)]);
    assert_eq!(reading(&batch, 1, Metric::TensorActivity), None);
    assert!(batch.samples[0].devices[1].estimated.contains(&"sm_activity_percent".to_owned()));
}

#[test]
fn a_hung_collective_has_the_three_readings_that_give_it_away() {
    let batch =
        Agent::new("gpus = [{ busy_percent = 100, sm_percent = 0.8, watts = 75 }]").once(&[]);
    let metrics = [Metric::GraphicsActivity, Metric::SmActivity, Metric::Power];
    assert_eq!(metrics.map(|metric| reading(&batch, 0, metric)), [100.0, 0.8, 75.0].map(Some));
    assert!(batch.samples[0].devices[0].estimated.is_empty());
}

#[test]
fn unified_memory_is_flagged_and_not_reported_as_zero() {
    let batch = Agent::new("gpus = [{ model = 'gb10', busy_percent = 50 }]").once(&[]);
    assert_eq!(
        (batch.devices[0].unified_memory, batch.devices[0].memory_total_bytes),
        (true, None)
    );
    assert_eq!(
        [Metric::MemoryUsed, Metric::GraphicsActivity].map(|own| reading(&batch, 0, own)),
        [None, Some(50.0)]
    );
}

#[test]
fn errors_are_counted_across_a_reset_and_energy_falls_back_on_power() {
    let with = |count: u32| {
        format!(
            "gpus = [{{ corrected_errors = {count}, nvlink_errors = {count}, pcie_replays = {count}, lacks_energy = true }}]"
        )
    };
    let agent = Agent::new(&with(40));
    let _running = agent.run_offline(&[]);
    let first = agent.next(has_gpus);
    assert_eq!(
        reading(&first, 0, Metric::Energy),
        Some(70.0 * f64::from(first.samples[0].interval_seconds))
    );
    assert_eq!(first.samples[0].devices[0].estimated, ["energy_joules"]);
    for total in [45, 2] {
        agent.set_scenario(&with(total));
        agent.next(|batch| reading(batch, 0, Metric::EccCorrectedLifetime) == Some(total.into()));
    }
    let all = Vec::from_iter(agent.spooled().into_iter().filter(has_gpus));
    for metric in [Metric::EccCorrected, Metric::NvlinkErrors, Metric::PcieReplays] {
        assert_eq!(
            all.iter().filter_map(|batch| reading(batch, 0, metric)).sum::<f64>(),
            5.0 + 2.0
        );
    }
}

#[test]
fn a_host_has_its_provider_and_its_topology() {
    let agent = Agent::new(
        "gpus = [{ nvlink_island = 1, pcie_switch = 1 }, { nvlink_island = 2, pcie_switch = 1 },\n\
                 { nvlink_island = 1 }, { nvlink_island = 2, minor = 7 }, {}]",
    );
    agent.write("sys/bus/pci/devices/0000:9e:00.0/numa_node", "1\n");
    agent.write("sys/class/dmi/id/sys_vendor", "Microsoft Corporation\n");
    let batch = agent.once(&[]);
    let groups =
        Vec::from_iter(batch.devices.iter().map(|own| (own.nvlink_group, own.wiring.pcie_group)));
    assert_eq!(
        groups,
        [(Some(0), Some(0)), (Some(1), Some(0)), (Some(0), None), (Some(1), None), (None, None)]
    );
    let wiring =
        json!({"pci_address": "0000:9e:00.0", "minor": 7, "pcie_max_lanes": 16, "numa_node": 1});
    assert_eq!((json!(batch.devices[3].wiring), json!(batch.host.tags)), (wiring, json!({})));

    agent.write("sys/class/dmi/id/sys_vendor", "Amazon EC2\n");
    agent.write("sys/class/dmi/id/product_name", "p5.48xlarge\n");
    let host = agent.once(&["--tag", "spot=true"]).host;
    let tags = json!({"provider": "aws", "instance_type": "p5.48xlarge", "spot": "true"});
    assert_eq!((json!(host.tags), host.ephemeral), (tags, true));
}

#[test]
fn slices_that_all_read_zero_on_a_card_at_full_power_are_not_idle() {
    let batch = Agent::new(&format!("[[gpus]]\nwatts = 690\ngpm_stuck = true\n{SLICES}")).once(&[]);
    let slices = &batch.samples[0].devices[0].slices;
    assert_eq!(
        Vec::from_iter(slices.iter().map(|own| own.metrics.get(Metric::GraphicsActivity))),
        [None; 3]
    );
}
