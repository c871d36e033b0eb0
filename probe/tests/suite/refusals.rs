//! Where the probe does not run.

use crate::host::{Host, ONE_POINT};

#[test]
fn the_help_says_that_it_has_not_run_on_a_gpu() {
    for flags in ["--help", "-h", "run --help", "selftest --help"] {
        let help = Host::new().probe(flags, "").succeeded().out;
        assert!(help.contains("has not yet run on a real GPU"), "{help}");
    }
}

#[test]
fn it_says_so_without_a_usable_driver() {
    // The loader gives up at an empty file, so these hide a real driver too.
    for (host, message) in [
        (Host::with("lib/libnvidia-ml.so.1", ""), "found no working NVIDIA driver"),
        (Host::with("nvml.toml", "driver_error = 9"), "found no working NVIDIA driver"),
        (Host::with("lib/libcuda.so.1", ""), "found no NVIDIA driver"),
        (Host::with("old-driver", ""), "is for CUDA 11.8, and the probe needs 12.0"),
    ] {
        host.probe("selftest", "").failed_with(message);
        host.probe(ONE_POINT, "workload").failed_with(message);
        assert_eq!(host.read("runs"), "");
        host.assert_tidy();
    }
}

#[test]
fn it_refuses_a_gpu_that_others_are_using() {
    let used = Host::with("nvml.toml", "gpus = [{ processes = [{ pid = 77, memory_mib = 9 }] }]");
    let hidden = Host::with("nvml.toml", "gpus = [{ busy_percent = 60 }]");
    let (run, selftest) = (used.start(ONE_POINT, "workload"), hidden.start("selftest", ""));
    run.finish().failed_with("GPU 0 is in use (by the processes [77])");
    selftest.finish().failed_with("GPU 0 is in use (it is 60% busy)");
    for file in ["runs", "batches", "daemon"] {
        assert!(!used.path(file).exists() && !hidden.path(file).exists(), "{file}");
    }
}

#[test]
fn it_stops_if_somebody_else_arrives() {
    let host = Host::with("used.toml", "gpus = [{ processes = [{ pid = 77, memory_mib = 9 }] }]");
    let ran = host.probe(&format!("{ONE_POINT} --no-mps"), "mv used.toml nvml.toml");
    assert_eq!(ran.failed_with("GPU 0 is in use").out, "");
    host.assert_tidy();
}

#[test]
fn it_uses_the_gpu_that_is_named_if_that_is_whole() {
    let host = Host::with("nvml.toml", "gpus = [{ serial = 7, slices = [] }, { serial = 1 }]");
    host.probe("selftest", "").failed_with("GPU 0 is in MIG mode");
    for unclear in ["2", "GPU-7e57", ","] {
        host.probe(&format!("selftest --gpu {unclear}"), "")
            .failed_with("not one of this host's 2 GPUs");
    }
    let uuid = "GPU-7e570000-0000-4000-8000-000000000001";
    for gpu in ["1,0", uuid] {
        host.probe(&format!("{ONE_POINT} --no-mps --gpu {gpu}"), "workload").succeeded();
    }
    assert_eq!(host.read("runs"), format!("{uuid}\n").repeat(8));
}

#[test]
fn bad_flags_are_explained() {
    for flags in ["--repeats 0", "--intensities 30", "--resources l3_cache", "--latency-after="] {
        assert_eq!(Host::new().probe(&format!("run {flags}"), "workload").code, Some(2), "{flags}");
    }
}
