//! dcgm-exporter as a source, and Prometheus as a way out.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use gpuherd_protocol::{Batch, Metric};
use gpuherd_tests::{Agent, Api, eventually};
use serde_json::json;

use super::kubelet::{Given, Kubelet};
use super::{MIB, codes, has_gpus, held_by, reading, uuid};

/// Stands in for the exporter, which runs only on a GPU.
struct Exporter {
    url: String,
    page: Arc<Mutex<String>>,
}

impl Exporter {
    /// Each row is a field without `DCGM_FI_`, a GPU's index, more labels and a value.
    fn serving(rows: &[(&str, usize, &str, &str)]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let exporter = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            page: Arc::default(),
        };
        exporter.set(rows);
        let page = Arc::clone(&exporter.page);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let head = BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty());
                assert_eq!(Vec::from_iter(head)[0], "GET /metrics HTTP/1.1");
                write!(
                    stream,
                    "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{}",
                    page.lock().unwrap()
                )
                .ok();
            }
        });
        exporter
    }

    fn set(&self, rows: &[(&str, usize, &str, &str)]) {
        let row = |&(field, gpu, labels, value): &(&str, usize, &str, &str)| {
            let (key, uuid) = (if gpu % 2 == 0 { "UUID" } else { "uuid" }, uuid(gpu));
            format!(
                "# TYPE DCGM_FI_{field} gauge\r\nDCGM_FI_{field}{{gpu=\"{gpu}\",{key}=\"{uuid}\",\
                 modelName=\"NVIDIA A100-SXM4-80GB\",DCGM_FI_DRIVER_VERSION=\"570.86.15\",{labels}}} {value}\r\n"
            )
        };
        *self.page.lock().unwrap() = rows.iter().map(row).collect();
    }

    fn alone(&self) -> Batch {
        let agent = Agent::new("");
        agent.once(&[
            "--dcgm-url",
            &self.url,
            "--nvml-library",
            agent.path("absent.so").to_str().unwrap(),
        ])
    }
}

#[test]
fn alone_it_gives_gpus_in_gpuherds_units_and_counts_a_shared_one_once() {
    let (a, b) = (r#"pod="a",namespace="ml",container="x""#, r#"pod_name="b",pod_namespace="ml""#);
    let batch = Exporter::serving(&[
        ("PROF_GR_ENGINE_ACTIVE", 0, a, "0.714 1700000000000"),
        ("PROF_GR_ENGINE_ACTIVE", 0, b, "0.714"),
        ("DEV_GPU_UTIL", 0, a, "100"),
        ("PROF_SM_ACTIVE", 0, a, "5e-1"),
        ("DEV_FB_USED", 0, a, "1024"),
        ("DEV_FB_USED", 0, b, "1024"),
        ("DEV_FB_FREE", 0, a, "3072"),
        ("DEV_POWER_USAGE", 0, a, "250.5"),
        ("DEV_GPU_UTIL", 1, r#"pod="",namespace="",hpc_job="77""#, "35"),
        ("DEV_GPU_TEMP", 2, "", "31"),
    ])
    .alone();
    assert_eq!(
        (held_by(&batch), codes(&batch)),
        (["a+b", "job 77", ""].map(String::from).into(), vec![])
    );
    let metrics = [Metric::GraphicsActivity, Metric::SmActivity, Metric::MemoryUsed, Metric::Power];
    let of = |gpu| metrics.map(|metric| reading(&batch, gpu, metric));
    assert_eq!(of(0), [71.4, 50.0, (1024 * MIB) as f64, 250.5].map(Some));
    assert_eq!((of(1), of(2)), ([Some(35.0), None, None, None], [None; 4]));
    assert_eq!(batch.devices[0].memory_total_bytes, Some(4096 * MIB));
    assert_eq!(batch.host.driver_version.as_deref(), Some("570.86.15"));
    assert_eq!(json!(super::workload(&batch, "b").tags), json!({"namespace": "ml"}));
}

#[test]
fn blank_markers_and_stuck_or_impossible_values_are_absent() {
    let blanks = [
        "9223372036854775792",
        "9.223372036854776e+18",
        "2147483632",
        "2147483634",
        "140737488355328.0",
        "NaN",
    ];
    let fields = ["DEV_GPU_UTIL", "PROF_PCIE_RX_BYTES", "DEV_ECC_DBE_VOL_TOTAL", "DEV_FB_FREE"];
    let mut rows = Vec::from_iter(
        blanks
            .iter()
            .enumerate()
            .flat_map(|(gpu, blank)| fields.map(|field| (field, gpu, "", *blank))),
    );
    rows.extend([
        ("DEV_GPU_UTIL", 6, "", "808334905"),
        ("PROF_GR_ENGINE_ACTIVE", 7, "", "0.000000"),
        ("PROF_SM_ACTIVE", 7, "", "0.000000"),
        ("DEV_GPU_UTIL", 7, "", "98"),
    ]);
    let batch = Exporter::serving(&rows).alone();
    assert!(batch.samples[0].devices[..7].iter().all(|gpu| gpu.metrics.is_empty()), "{batch:#?}");
    assert_eq!(
        json!(batch.samples[0].devices[7].metrics),
        json!({"graphics_activity_percent": 98})
    );
}

#[test]
fn mig_rows_are_slices_of_one_card() {
    let big = r#"GPU_I_PROFILE="3g.40gb",GPU_I_ID="2",pod="a",namespace="ml""#;
    let small = r#"GPU_I_PROFILE="1g.10gb",GPU_I_ID="9""#;
    let batch = Exporter::serving(&[
        ("DEV_POWER_USAGE", 0, big, "200"),
        ("DEV_POWER_USAGE", 0, small, "200"),
        ("PROF_GR_ENGINE_ACTIVE", 0, big, "0.9"),
        ("PROF_SM_ACTIVE", 0, small, "1.29"),
        ("DEV_FB_USED", 0, big, "1"),
    ])
    .alone();
    let card = &batch.samples[0].devices[0];
    assert_eq!(
        (held_by(&batch), card.metrics.get(Metric::Power)),
        (vec!["a".into(), String::new()], Some(200.0))
    );
    let slices =
        Vec::from_iter(card.slices.iter().map(|own| (own.share * 7.0, json!(own.metrics))));
    let busy = json!({"graphics_activity_percent": 90, "memory_used_bytes": MIB});
    assert_eq!(slices, [(3.0, busy), (1.0, json!({}))]);
}

#[test]
fn beside_nvml_it_adds_true_sm_activity_and_fails_alone() {
    let exporter =
        Exporter::serving(&[("PROF_SM_ACTIVE", 0, "", "0.125"), ("DEV_POWER_USAGE", 0, "", "1")]);
    let agent = Agent::new("gpus = [{ model = 'a100', busy_percent = 100 }]");
    let _running = agent.run_offline(&["--dcgm-url", &exporter.url]);
    let is_estimate = |batch: &Batch| {
        batch.samples[0].devices[0].estimated.contains(&"sm_activity_percent".into())
    };
    let both = agent.next(|batch| has_gpus(batch) && !is_estimate(batch));
    assert_eq!(
        [Metric::SmActivity, Metric::Power].map(|own| reading(&both, 0, own)),
        [Some(12.5), Some(387.0)]
    );

    // Its last values would hide a hung driver.
    agent.set_scenario("hung = true");
    assert!(!has_gpus(&agent.next(|batch| codes(batch).contains(&"driver_hung"))));

    agent.set_scenario("gpus = [{ model = 'a100', busy_percent = 100 }]");
    exporter.set(&[]);
    assert!(is_estimate(&agent.next(|batch| has_gpus(batch) && codes(batch) == ["dcgm_failing"])));
}

#[test]
fn its_xid_gauge_is_news_only_when_it_changes() {
    let exporter =
        Exporter::serving(&[("DEV_XID_ERRORS", 0, "", "43"), ("DEV_GPU_TEMP", 1, "", "30")]);
    let agent = Agent::new("");
    let _running = agent.run_offline(&["--dcgm-url", &exporter.url, "--without", "nvml"]);
    agent.next(has_gpus);
    exporter.set(&[("DEV_XID_ERRORS", 0, "", "31"), ("DEV_XID_ERRORS", 1, "", "79")]);
    let told = || {
        let gpus =
            agent.spooled().into_iter().flat_map(|mut batch| batch.samples.remove(0).devices);
        Vec::from_iter(gpus.flat_map(|gpu| gpu.xids).map(|xid| xid.code))
    };
    eventually(told, |all| all.len() >= 2);
    (0..3).for_each(|_| drop(agent.next(has_gpus)));
    assert_eq!(told(), [31, 79]);
}

#[test]
fn prometheus_gets_base_units_counters_and_no_stale_value() {
    let agent = Agent::new(
        "[[gpus]]\nbusy_percent = 71\nprocesses = [{ pid = 1, memory_mib = 1, busy_percent = 71 }]",
    );
    agent.add_process(1, "a\"b\\", "/");
    let mut running = agent.run_offline(&["--metrics-listen", "127.0.0.1:0"]);
    let api =
        Api::new(running.printed_after("serving metrics on ").trim_end_matches("/metrics"), None);
    let line =
        |name: &str, value: &str| format!("\ngpuherd_gpu_{name}{{uuid=\"{}\"}} {value}\n", uuid(0));
    let page = eventually(|| api.get("/metrics").text, |page| page.contains(&line("up", "1")));
    for expected in [
        &line("graphics_activity_ratio", "0.71"),
        &line("sm_clock_hertz", "1980000000"),
        &line("ecc_corrected_errors_total", "0"),
        "# TYPE gpuherd_gpu_energy_joules_total counter\n",
        r#"kind="process",name="a\"b\\",user="root"} 1"#,
    ] {
        assert!(page.contains(expected), "{expected} in {page}");
    }
    assert_eq!(api.get("/").status, 404);

    agent.set_scenario("driver_error = 9");
    let page = eventually(|| api.get("/metrics").text, |page| page.contains(&line("up", "0")));
    assert!(
        page.contains("gpuherd_agent_problem{code=\"no_driver\"} 1") && !page.contains("activity")
    );
}

#[test]
fn its_labels_place_a_pod_whose_device_only_nvml_could_name_and_a_broken_nvml_is_still_named() {
    let labels = r#"GPU_I_PROFILE="3g.40gb",GPU_I_ID="2",pod="a",namespace="ml""#;
    let exporter = Exporter::serving(&[("DEV_FB_USED", 0, labels, "1")]);
    let agent = Agent::new("driver_error = 18");
    let kubelet = Kubelet::start(&agent.path(""));
    kubelet.set_pods(&[("a", Given::Devices("nvidia.com/mig-3g.40gb", &["MIG-1234"]))]);
    let batch = agent.once(&["--dcgm-url", &exporter.url]);
    assert_eq!(
        (held_by(&batch), codes(&batch)),
        (vec!["a".into()], vec!["no_driver", "kube_api_failing"])
    );
}
