use std::process::{Command, Output};

use gpuherd_tests::{ADMIN_TOKEN, Program, Running};
use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::*;

fn gpuherd(server: &Server, arguments: &[&str]) -> Command {
    let mut command = Program::Server.command();
    command.env("GPUHERD_SERVER", &server.url).env("GPUHERD_TOKEN", ADMIN_TOKEN);
    command.env("GPUHERD_HOST_NAME", "gpu-1").args(arguments);
    command
}

fn run(server: &Server, flags: &str, script: &str) -> Command {
    let mut command = gpuherd(server, &["run"]);
    command.args(flags.split(' ')).args(["--", "sh", "-c", script]);
    command
}

fn texts(output: &Output) -> [String; 2] {
    [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned())
}

fn exit_code(process: &mut Running) -> Option<i32> {
    eventually(|| process.is_alive(), |alive| !alive);
    process.stop(Signal::SIGKILL).code()
}

/// One that has ended and is yet to be reaped has no command line.
fn is_alive(id: &str) -> bool {
    std::fs::read(format!("/proc/{id}/cmdline")).is_ok_and(|line| !line.is_empty())
}

#[test]
fn run_waits_its_turn_on_this_host_and_exits_as_its_command_does() {
    let server = start(2, 0);
    let blocker = ask(
        &server.api,
        "guest",
        "elastic",
        7,
        json!({"on_hosts": ["gpu-1"], "name": "x\u{1b}[2J"}),
    );
    let mut job = Running::start(&mut run(
        &server,
        "--team owner --gpus 2",
        "echo got $CUDA_VISIBLE_DEVICES; exit 3",
    ));
    let why = job.printed_after("is number 1 in its team's queue. ");
    assert!(why.starts_with("It needs 2 GPUs, and gpu-1 has 1 of 8 free."), "{why}");

    let printed =
        |arguments: &[&str]| texts(&gpuherd(&server, arguments).output().unwrap())[0].clone();
    let (queue, teams) = (printed(&["queue"]), printed(&["teams"]));
    assert!(
        queue.contains("queued #1") && queue.contains("borrowing") && !queue.contains('\u{1b}'),
        "{queue}"
    );
    assert!(
        teams.lines().nth(1).unwrap().split_whitespace().rev().take(3).eq(["0", "0", "7"]),
        "{teams}"
    );
    let listed: Value =
        serde_json::from_str(&printed(&["queue", "--team", "owner", "--json"])).unwrap();
    assert_eq!(each(&listed["allocations"], "name"), ["sh"]);
    let cancelled =
        gpuherd(&server, &["cancel", blocker["id"].as_str().unwrap(), "99"]).output().unwrap();
    assert!(!cancelled.status.success() && texts(&cancelled)[1].contains("no allocation 99"));

    assert_eq!(job.printed_after("got "), "GPU-gpu-1-0,GPU-gpu-1-1");
    assert_eq!(exit_code(&mut job), Some(3));
    let missing =
        gpuherd(&server, &["run", "--team", "owner", "/no/such/program"]).output().unwrap();
    assert_eq!(missing.status.code(), Some(127));
    let too_large = run(&server, "--team owner --gpus 9", "true").output().unwrap();
    assert!(texts(&too_large)[1].contains("up to 8 GPUs each"));
    assert_eq!(server.api.get(ALLOCATIONS).json()["allocations"], json!([]));
}

#[test]
fn notice_is_sigterm_the_grace_ends_the_group_and_requeue_starts_it_again() {
    let server = start(2, 16);
    let script = "(trap '' TERM; exec sleep 600) & trap 'echo told to stop' TERM; echo child $!; while :; do sleep 0.1; done";
    let mut job = Running::start(&mut run(
        &server,
        "--team guest --gpus 8 --grace-seconds 3 --requeue",
        script,
    ));
    let child = job.printed_after("child ");
    let owner = ask(&server.api, "owner", "reserved", 8, json!({"hosts": 2}));
    job.printed_after("told to stop");
    once_in(&server.api, &owner, "running");
    job.printed_after("in its team's queue");
    assert!(!is_alive(&child));

    server.api.delete(&path(&owner)).json();
    eventually(|| job.output().matches("child ").count(), |&starts| starts == 2);
    server.api.delete(&format!("{ALLOCATIONS}/1")).json();
    assert_eq!(exit_code(&mut job), Some(128 + 9));
}

#[test]
fn a_job_outlives_its_lease_by_renewing_and_outlives_an_outage() {
    let mut server = start(2, 8);
    let mut job = Running::start(&mut run(
        &server,
        "--team owner --lease-seconds 9",
        "echo id $$; exec sleep 600",
    ));
    let (id, allocation) = (job.printed_after("id "), json!({"id": "1"}));
    let first = now(&server.api, &allocation);
    eventually(
        || now(&server.api, &allocation),
        |seen| seen["lease_expires_at"] != first["lease_expires_at"],
    );
    server.process.stop(Signal::SIGTERM);
    std::thread::sleep(std::time::Duration::from_secs(10));
    server.start_again();
    job.printed_after("the server is back");
    assert!(is_alive(&id) && now(&server.api, &allocation)["version"] == first["version"]);
    assert_eq!(job.stop(Signal::SIGTERM).code(), Some(128 + 15));
    assert_eq!(now(&server.api, &allocation)["state"], "ended");
}

#[test]
fn simulate_prints_the_contracts_figures_its_runs_and_a_comparison() {
    let dir = TempDir::new().unwrap();
    let simulate = |jobs: &str, flags: &str| {
        std::fs::write(dir.path().join("teams.csv"), "team,nodes,gpus\na,1,8\nb,1,8\n").unwrap();
        std::fs::write(
            dir.path().join("jobs.csv"),
            format!("job_id,team,submit_s,duration_s,gpus\n{jobs}"),
        )
        .unwrap();
        let mut command = Program::Server.command();
        command.current_dir(&dir).args(["simulate", "--jobs", "jobs.csv", "--teams", "teams.csv"]);
        texts(&command.args(flags.split_whitespace()).output().unwrap())
    };
    let jobs = "one,a,0,600,8\ntwo,a,0,1200,8\n";
    let [text, _] = simulate(jobs, "--policy shared --json --runs runs.csv --window 0..1200");
    let figures = json!({"jobs": 2, "gpus": 16, "utilization_percent": 75, "mean_wait_minutes": 0,
        "p95_wait_minutes": 0, "lost_work_percent": 0, "guarantee_breaches": 0});
    crate::fixtures::assert_figures(&serde_json::from_str(&text).unwrap(), &figures);
    let runs = std::fs::read_to_string(dir.path().join("runs.csv")).unwrap();
    assert_eq!(
        runs,
        "job_id,host,gpus,start_s,end_s,reserved_from_s\none,0,8,0,600,0\ntwo,1,8,0,1200,600\n"
    );

    let [table, _] = simulate(jobs, "");
    let all = table.lines().find(|line| line.starts_with("All teams")).unwrap();
    assert!(
        all.split_whitespace().skip(2).take(5).eq(["16", "2", "static", "50.0", "5.0"]),
        "{table}"
    );
    let [_, error] = simulate("one,a,0,soon,8\n", "");
    assert!(error.starts_with("gpuherd: jobs.csv: row 2, column duration_s: \"soon\""), "{error}");
}

#[test]
fn a_job_whose_token_is_revoked_stops() {
    let server = start(2, 8);
    let token = server
        .api
        .post("/api/v1/tokens", &json!({"name": "t", "kind": "team", "team": "owner"}))
        .json();
    let mut command = run(&server, "--team owner --class elastic", "echo begun; exec sleep 600");
    let mut job = Running::start(command.env("GPUHERD_TOKEN", token["secret"].as_str().unwrap()));
    job.printed_after("begun");
    server.api.delete(&format!("/api/v1/tokens/{}", token["id"]));
    job.printed_after("refuses to renew it");
    assert_eq!(exit_code(&mut job), Some(128 + 15));
}

#[test]
fn run_puts_a_fraction_beside_another() {
    let server = start(2, 0);
    let first = ask(
        &server.api,
        "guest",
        "elastic",
        1,
        json!({"on_hosts": ["gpu-1"], "share": {"fraction": 0.7}}),
    );
    let output =
        run(&server, "--team guest --fraction 0.3", "echo $CUDA_VISIBLE_DEVICES").output().unwrap();
    assert_eq!(texts(&output)[0].trim(), first["placement"][0]["devices"][0], "{output:?}");
}
