//! What `run` measures, and how it labels that.

use std::fs;

use gpuherd_protocol::sharing::{Mode, Resource};

use crate::host::{Host, ONE_POINT};

#[test]
fn latencies_give_curves_under_mps() {
    let host = Host::new();
    let flags = "run --resources tensor_pipeline --intensities 100,25 --repeats 2 --json";
    let ran =
        host.probe(&format!("{flags} --latency-after latency_ms"), "workload attach").succeeded();

    let result = ran.json();
    assert_eq!((&*result.model, result.probe.mode), ("NVIDIA H100 80GB HBM3", Mode::Mps));
    let points = &result.probe.curves[0].points;
    let figures = points.iter().map(|at| (at.intensity_percent, at.slowdown, at.p90_slowdown));
    assert_eq!(Vec::from_iter(figures), [(25.0, 2.0, Some(4.0)), (100.0, 5.0, Some(10.0))]);
    // It runs at half speed for some part of the run.
    assert!(points.iter().all(|at| at.stressor_slowdown.is_some_and(|by| by > 1.0 && by <= 2.0)));
    for text in [
        "] 8/8 alone again",
        "under MPS: both processes were seen attached",
        "Alone: p50 5.5000, p90 9.0000. Its runs differ by 0.0%",
        "tensor pipeline    25%    2.00x    4.00x",
    ] {
        assert!(ran.errors.contains(text), "{}", ran.errors);
    }
    assert_eq!(host.read("runs").lines().count(), 8);
    host.assert_tidy();
}

#[test]
fn wall_time_gives_a_curve_for_every_resource() {
    let host = Host::new();
    let script = "if [ -e stressor ]; then read -r _ launch <stressor; echo $launch >>launches; fi";
    let result =
        host.probe("run --intensities 100 --repeats 1 --no-mps --json", script).succeeded().json();

    let curves = &result.probe.curves;
    assert_eq!(Vec::from_iter(curves.iter().map(|curve| curve.resource)), Resource::ALL);
    for point in curves.iter().flat_map(|curve| &curve.points) {
        assert!((0.01..=1_000.0).contains(&point.slowdown) && point.p90_slowdown.is_none());
    }
    let launches = "hold_threads 528 512\nissue_instructions 132 512\nmultiply_fp32 132 512\n\
        multiply_fp64 132 512\nmultiply_matrices 132 512\nread_through_l1 132 256\n\
        conflict_banks 132 128\nread_past_l1 132 512\nread_past_l1 132 512\n";
    assert_eq!(host.read("launches"), launches);
    assert!(result.probe.mode == Mode::TimeSlice && !host.path("daemon").exists());
}

#[test]
fn wall_time_covers_the_whole_command() {
    let text = Host::new().probe(&format!("{ONE_POINT} --no-mps"), "sleep 0.2").succeeded().out;
    let seconds = text.split_once("Alone: ").and_then(|(_, rest)| rest.split_once(" s."));
    assert!(seconds.expect(&text).0.parse::<f64>().unwrap() >= 0.2, "{text}");
}

#[test]
fn it_is_time_sliced_unless_both_were_seen_attached() {
    let without_control = Host::new();
    fs::remove_file(without_control.path("bin/nvidia-cuda-mps-control")).unwrap();
    for (host, why) in [
        (without_control, "cannot run nvidia-cuda-mps-control"),
        (Host::with("no-daemon", ""), "nvidia-cuda-mps-control ended with exit status: 1"),
        (Host::with("no-mps", ""), "the stressor did not attach to MPS"),
        (Host::new(), "the command was not seen attached to MPS at 1 of 1 points"),
    ] {
        let ran = host.probe(&format!("{ONE_POINT} --json"), "workload; sleep 0.15").succeeded();
        assert_eq!(ran.json().probe.mode, Mode::TimeSlice);
        assert!(ran.errors.contains(&format!("time-sliced: {why}")), "{}", ran.errors);
        host.assert_tidy();
    }
}

#[test]
fn a_failing_command_is_shown_with_its_last_lines() {
    let host = Host::new();
    let message = "warming up: the command ended with exit status: 3\n  | out of memory";
    host.probe(ONE_POINT, "echo out of memory >&2; exit 3").failed_with(message);
    host.probe(&format!("{ONE_POINT} -- absent"), "").failed_with("cannot run absent");
    host.probe(&format!("{ONE_POINT} --latency-after took"), "workload")
        .failed_with("printed no latency above 0 after \"took\"");
    host.probe(&format!("{ONE_POINT} --timeout-seconds 1"), "exec sleep 600")
        .failed_with("raise --timeout-seconds");
    host.assert_tidy();
}

#[test]
fn a_late_failure_keeps_the_finished_curves() {
    let host = Host::new();
    let script =
        "[ ! -e stressor ] || { read -r _ kernel _ <stressor; [ $kernel = multiply_fp32 ]; }";
    let ran = host.probe(&format!("{ONE_POINT} --resources l2_cache --json"), script);
    let ran = ran.failed_with("only the finished curves: beside the L2 cache stressor at 100%");
    assert_eq!(ran.json().probe.curves.len(), 1);
    host.assert_tidy();
}

#[test]
fn a_run_beside_a_dead_stressor_does_not_count() {
    let host = Host::new();
    let script = "[ ! -e stressor ] || touch fault; while [ -e stressor ]; do sleep 0.02; done";
    let ran = host.probe(ONE_POINT, script).failed_with("CUDA_ERROR_ILLEGAL_ADDRESS");
    assert_eq!(ran.out, "");
    host.assert_tidy();
}
