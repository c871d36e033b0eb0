//! The shipped agent on a crowded host, pushing over HTTPS. The test library stands in for NVML, so
//! NVML's own memory and time are not in these figures.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gpuherd_tests::{Agent, Program, Running, Server};

use crate::Report;

const CPU_SPAN: Duration = Duration::from_secs(120);
const SOAK_SAMPLES: i64 = 100_000;
/// By then every cache and buffer has reached its size.
const WARM_SAMPLES: i64 = 10_000;
/// A few samples at the true pace.
const SETTLING: Duration = Duration::from_secs(5);
/// Shared pages count by how many processes map them, which moves the sum by about this.
const NOISE_MEGABYTES: f64 = 0.25;

pub fn measure(report: &mut Report) -> Result<()> {
    println!("Agent: 8 GPUs and 64 processes, on the test NVML library");
    report.line(
        "The binary",
        fs::metadata(Program::Agent.path())?.len() as f64 / 1e6,
        "MB",
        Some(10.0),
    );
    let (agent, server) = (Agent::new(""), Server::start(&["serve", "--tls-generate"]));
    agent.crowd(0);
    let offline = agent.run_offline(&[]);
    agent.next(|batch| batch.workloads.len() == 64);
    drop(offline);
    let body = agent.spooled_bytes().iter().map(Vec::len).max().context("no sample")?;
    report.line("A sample's body, as pushed", body as f64, "B", Some(3_000.0));

    let authority = format!("--ca-file={}", server.authority_file().display());
    let token = server.new_agent_token();
    let running = agent.run(&server.url, &token, &[&authority, "--interval-seconds=10"]);
    sleep(Duration::from_secs(15));
    let (started, before, mut peak) = (Instant::now(), cpu_seconds(&running)?, 0.0_f64);
    while started.elapsed() < CPU_SPAN {
        sleep(Duration::from_secs(1));
        peak = peak.max(pss_megabytes(&running)?);
    }
    let cores = (cpu_seconds(&running)? - before) / started.elapsed().as_secs_f64();
    report.line("CPU at 10 s, both processes", 100.0 * cores, "% of a core", Some(0.2));
    report.line("Memory, both processes' PSS", peak, "MB", Some(15.0));
    drop(running);
    soak(&server, &authority, report)
}

/// Samples of 1 s, on a clock that starts in the past and skips every sleep. Jobs come and go. At that pace
/// there is always a backlog, whose pushes take megabytes, so the clock slows down for each reading.
fn soak(server: &Server, authority: &str, report: &mut Report) -> Result<()> {
    let agent = Agent::new("");
    agent.crowd(0);
    let behind_seconds = 2 * SOAK_SAMPLES;
    let mut command = agent.with_clock("run", -behind_seconds);
    command.args(["--server", &server.url, authority, "--metrics-listen=127.0.0.1:0"]);
    command.env("GPUHERD_TEST_CLOCK_HURRY_FILE", agent.path("hurry"));
    let mut running = Running::start(command.env("GPUHERD_TOKEN", server.new_agent_token()));
    let (mut round, mut sizes) = (0, Vec::new());
    let mut wait_a_round = |running: &mut Running| {
        sleep(Duration::from_secs(1));
        ensure!(running.is_alive() && round < 3_600, "the agent stopped delivering");
        round += 1;
        agent.crowd(round);
        Ok(())
    };
    for samples in (WARM_SAMPLES..=SOAK_SAMPLES).step_by(WARM_SAMPLES as usize) {
        let hurry_file = agent.write("hurry", "");
        while ((server.stored_samples() + agent.spooled_bytes().len()) as i64) < samples {
            wait_a_round(&mut running)?;
        }
        fs::remove_file(hurry_file)?;
        while agent.spooled_bytes().len() > 1 {
            wait_a_round(&mut running)?;
        }
        sleep(SETTLING);
        sizes.push(pss_megabytes(&running)?);
    }
    println!("  By tenths, MB: {sizes:.2?}");
    let (early, late) = (sizes[0], sizes[sizes.len() - 1]);
    report.line("Processes that came and went", f64::from(round * 8), "", None);
    report.line(&format!("Memory after {WARM_SAMPLES} samples"), early, "MB", None);
    report.line(&format!("Growth until {SOAK_SAMPLES}"), late - early, "MB", Some(NOISE_MEGABYTES));
    Ok(())
}

fn processes(running: &Running) -> impl Iterator<Item = String> {
    running.children().into_iter().chain([running.id()]).map(|id| format!("/proc/{id}"))
}

fn cpu_seconds(running: &Running) -> Result<f64> {
    let mut nanos = 0;
    for dir in processes(running) {
        for thread in fs::read_dir(format!("{dir}/task"))? {
            let stat = fs::read_to_string(thread?.path().join("schedstat"))?;
            nanos += stat.split(' ').next().context("an empty schedstat")?.parse::<u64>()?;
        }
    }
    Ok(nanos as f64 / 1e9)
}

fn pss_megabytes(running: &Running) -> Result<f64> {
    let of_one = |dir: String| {
        let text = fs::read_to_string(format!("{dir}/smaps_rollup"))?;
        let line = text.lines().find_map(|line| line.strip_prefix("Pss:")).context("no Pss")?;
        Ok(line.trim().trim_end_matches(" kB").parse::<f64>()? * 1024.0 / 1e6)
    };
    processes(running).map(of_one).sum()
}
