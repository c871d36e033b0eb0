use std::fs;
use std::process::{Command, Output};

use gpuherd_tests::{Program, Running, Server, Slurm, eventually};
use nix::sys::signal::Signal;
use serde_json::json;

use super::story::{self, Cluster};
use super::{
    GPUS_PER_NODE, NODES, allocations, await_a_pass, connect_token, give_quotas, jobs,
    server_with_agents, text,
};

/// Keeps a diary under the job's name. One that is stubborn does not stop on notice.
const SCRIPT: &str = r#"#!/bin/sh
trap 'echo notice >>"$SLURM_JOB_NAME.log"; [ "$SLURM_JOB_NAME" = stubborn ] || exit 0' TERM
echo start >>"$SLURM_JOB_NAME.log"
until [ -e "$SLURM_JOB_NAME.done" ]; do sleep 0.2; done
"#;

struct Jobs {
    connector: Option<Running>,
    flags: Vec<String>,
    token: String,
    slurm: Slurm,
}

impl Jobs {
    fn start(server: &Server, has_script: bool, flags: &[&str]) -> Self {
        let slurm = Slurm::with_nodes(&NODES, GPUS_PER_NODE, has_script);
        fs::write(slurm.dir().join("job.sh"), SCRIPT).unwrap();
        let usual = ["--cluster=east", "--interval-seconds=1", "--server", &server.url];
        let flags = usual.iter().chain(flags).map(ToString::to_string).collect();
        let mut jobs = Self { connector: None, flags, token: connect_token(&server.api), slurm };
        jobs.start_connector();
        jobs
    }

    fn managed(server: &Server) -> Self {
        Self::start(server, true, &["--manage=train"])
    }

    fn command(&self, verb: &str) -> Command {
        let mut command = self.slurm.command(Program::Connector.path());
        command.args(["slurm", verb]).env("GPUHERD_TOKEN", &self.token);
        command
    }

    /// `flags` are separated by spaces.
    #[track_caller]
    fn sbatch(&self, name: &str, flags: &str) -> String {
        let mut sbatch = self.slurm.command("sbatch");
        let output = sbatch
            .args(["--parsable", "--output=/dev/null", "--job-name", name])
            .args(flags.split(' '))
            .arg("job.sh")
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }

    fn squeue(&self, name: &str, states: &str, field: &str) -> Vec<String> {
        let flags = [
            "--noheader",
            "--array",
            "--name",
            name,
            "--states",
            states,
            &format!("--Format={field}:"),
        ];
        self.slurm.output("squeue", &flags).lines().map(|line| line.trim().to_owned()).collect()
    }

    fn diary(&self, name: &str, word: &str) -> usize {
        fs::read_to_string(self.slurm.dir().join(format!("{name}.log")))
            .unwrap_or_default()
            .matches(word)
            .count()
    }

    /// With no authentication, Slurm believes the uid of a user namespace.
    fn as_a_user(&self, words: &[&str]) -> Output {
        self.slurm
            .command("unshare")
            .args(["--user", "--map-user=65534", "--map-group=65534"])
            .args(words)
            .output()
            .unwrap()
    }
}

impl Cluster for Jobs {
    fn submit(&self, name: &str, team: &str, nodes: usize) {
        self.sbatch(name, &format!("--account={team} --nodes={nodes} --gres=gpu:{GPUS_PER_NODE}"));
    }

    /// Only once its script runs, and can heed a signal.
    fn nodes(&self, name: &str) -> Vec<String> {
        let lists = self.squeue(name, "RUNNING", "NodeList");
        let has_begun = self.starts(name) > self.diary(name, "notice");
        let names = lists
            .iter()
            .filter(|_| has_begun)
            .map(|list| self.slurm.output("scontrol", &["show", "hostnames", list]));
        names.flat_map(|names| Vec::from_iter(names.lines().map(str::to_owned))).collect()
    }

    fn starts(&self, name: &str) -> usize {
        self.diary(name, "start")
    }

    fn has_had_notice(&self, name: &str) -> bool {
        self.diary(name, "notice") > 0
    }

    fn explanation(&self, name: &str) -> String {
        self.squeue(name, "PENDING", "admin_comment").concat()
    }

    fn finish(&self, name: &str) {
        fs::write(self.slurm.dir().join(format!("{name}.done")), "").unwrap();
    }

    fn closure(&self, node: &str) -> Option<String> {
        let shown = self.slurm.output("sinfo", &["--noheader", "--nodes", node, "--format=%T %E"]);
        shown.strip_prefix("drain").map(str::to_owned)
    }

    fn kill_connector(&mut self) {
        self.connector.take().unwrap().stop(Signal::SIGKILL);
    }

    fn start_connector(&mut self) {
        self.connector = Some(Running::start(self.command("run").args(&self.flags)));
    }
}

#[test]
#[ignore = "needs Slurm's programs: make test-connectors"]
fn observing_writes_nothing_and_shows_the_clusters_own_waits() {
    let server = Server::start(&["serve"]);
    let (cluster, api) = (Jobs::start(&server, false, &[]), &server.api);
    cluster.sbatch("first", "--account=vision --nodes=3 --gres=gpu:4");
    cluster.await_starts("first", 1);
    cluster.sbatch("tasks", "--account=speech --array=1-2 --gpus=2");
    cluster.sbatch("a|b\nJobID=1 <i>", "--hold --gpus-per-node=1");
    cluster.sbatch("no-gpu", "--hold");
    let counts = || ["waiting", "blocked", "running", "ended"].map(|state| jobs(api, state).len());
    eventually(counts, |own| *own == [2, 1, 1, 0]);
    assert_eq!(jobs(api, "blocked")[0]["name"], "a|b\nJobID=1 <i>");
    let pool = &api.get("/api/v1/clusters").json()["clusters"][0]["pools"][0];
    assert_eq!(
        ["supply_gpus", "running_gpus", "waiting_gpus"].map(|key| pool[key].as_u64().unwrap()),
        [12, 12, 4]
    );

    await_a_pass(api);
    cluster.finish("first");
    eventually(counts, |own| *own == [0, 1, 2, 1]);
    let [eligible, started] = ["EligibleTime", "StartTime"]
        .map(|field| cluster.squeue("tasks", "RUNNING", field)[0].parse::<i64>().unwrap());
    assert!(started > eligible);
    assert_eq!(jobs(api, "running")[0]["wait_seconds"], started - eligible);
    assert_eq!(api.get("/api/v1/scheduler/demand").json()["starts"], 3);
    let calls = cluster.slurm.output("sdiag", &[]);
    assert!(calls.contains("REQUEST_JOB_INFO"), "{calls}");
    assert!(
        ["REQUEST_UPDATE", "REQUEST_KILL", "REQUEUE", "REQUEST_CANCEL"]
            .iter()
            .all(|call| !calls.contains(call)),
        "{calls}"
    );
}

#[test]
#[ignore = "needs Slurm's programs: make test-connectors"]
fn gpus_are_lent_and_reclaimed_gangs_start_whole_and_work_leaves_a_faulty_node() {
    let mut server = server_with_agents("slurm");
    story::tell(&mut Jobs::managed(&server), &mut server, false);
}

#[test]
#[ignore = "needs Slurm's programs: make test-connectors"]
fn killing_the_connector_or_the_server_changes_none_of_that() {
    let mut server = server_with_agents("slurm");
    story::tell(&mut Jobs::managed(&server), &mut server, true);
}

#[test]
#[ignore = "needs Slurm's programs: make test-connectors"]
fn arrays_keep_their_limit_a_stubborn_job_is_requeued_and_one_that_cannot_start_is_held_again() {
    let server = server_with_agents("slurm");
    let (cluster, api) = (Jobs::managed(&server), &server.api);
    give_quotas(api);
    api.put("/api/v1/scheduler/settings", &json!({"max_grace_seconds": 6})).json();
    cluster.sbatch("licensed", "--licenses=solver");
    cluster.await_starts("licensed", 1);
    cluster.sbatch("unlicensed", "--account=owner --licenses=solver --nodes=2 --gpus=2");
    cluster.sbatch("tasks", "--account=guest --array=1-5%2 --gpus=1 --exclude=n1");
    cluster.await_starts("tasks", 2);
    cluster.await_words("tasks", "Its array may run 2 at a time");
    assert!(!cluster.squeue("tasks", "RUNNING", "NodeList").contains(&"n1".to_owned()));
    cluster.finish("tasks");
    cluster.await_starts("tasks", 5);
    cluster.await_words("unlicensed", "(Licenses). It is tried again");
    assert_eq!(
        (cluster.starts("unlicensed"), cluster.squeue("unlicensed", "PENDING", "ReqNodes")),
        (0, vec![])
    );
    cluster.finish("licensed");
    cluster.sbatch("range", "--account=owner --nodes=2-3 --gpus-per-node=2");
    assert_eq!(eventually(|| cluster.nodes("range"), |own| !own.is_empty()).len(), 2);
    assert_eq!(allocations(api)[0]["gpus_per_host"], 2);
    cluster.finish("range");
    cluster.sbatch("whole", "--account=owner --exclusive --gpus-per-node=1");
    cluster.await_starts("whole", 1);
    assert_eq!(allocations(api)[0]["gpus_per_host"], GPUS_PER_NODE);
    cluster.finish("whole");

    cluster.submit("stubborn", "guest", 3);
    cluster.await_starts("stubborn", 1);
    cluster.sbatch("claim", "--account=owner --gpus=6");
    cluster.await_starts("claim", 1);
    assert_eq!((cluster.nodes("claim").len(), cluster.has_had_notice("stubborn")), (2, true));
    cluster.await_words("stubborn", "[waiting");
    assert_eq!(cluster.squeue("stubborn", "PENDING", "PriorityLong"), ["0"]);
    assert!(
        allocations(api).iter().any(|own| own["team"] == "guest" && own["evictions"] == 1),
        "it lost its seniority"
    );
}

#[test]
#[ignore = "needs Slurm's programs: make test-connectors"]
fn several_tasks_of_an_array_yield_together_and_each_runs_again() {
    let server = server_with_agents("slurm");
    let cluster = Jobs::managed(&server);
    give_quotas(&server.api);
    cluster.sbatch("tasks", "--account=guest --array=1-8 --gpus=2");
    cluster.await_starts("tasks", 6);
    cluster.submit("claim", "owner", 1);
    cluster.await_starts("claim", 1);
    assert_eq!(cluster.diary("tasks", "notice"), 2);
    eventually(|| cluster.explanation("tasks"), |own| own.matches("[waiting").count() == 4);
    ["claim", "tasks"].iter().for_each(|name| cluster.finish(name));
    cluster.await_starts("tasks", 10);
    eventually(|| allocations(&server.api), Vec::is_empty);
    assert_eq!(cluster.starts("tasks"), 10);
}

#[test]
#[ignore = "needs Slurm's programs: make test-connectors"]
fn bad_jobs_are_told_why_and_block_nothing_and_nobody_is_trapped() {
    let mut server = server_with_agents("slurm");
    let mut cluster = Jobs::managed(&server);
    give_quotas(&server.api);
    let bad = [
        ("team", "--account=nobody --gpus=1", "there is no team"),
        ("no-account", "--gpus=1", "It has no team"),
        (
            "features",
            "--account=owner --gpus-per-socket=1 --sockets-per-node=1",
            "cannot place GPUs by socket",
        ),
        ("final", "--account=guest --no-requeue --array=1-3 --gpus=1", "Team guest has no quota"),
        ("later", "--account=owner --begin=now+1hour --gpus=1", "its begin time"),
    ];
    bad.iter().for_each(|(name, flags, _)| _ = cluster.sbatch(name, flags));
    bad.iter().for_each(|(name, _, words)| cluster.await_words(name, words));
    assert_eq!(cluster.squeue("final", "PENDING", "Reason"), ["JobHeldAdmin"; 3]);
    cluster.sbatch("good", "--account=owner --gpus=1 --nodelist=n3");
    assert_eq!(eventually(|| cluster.nodes("good"), |own| !own.is_empty()), ["n3"]);

    cluster.slurm.output("scontrol", &["update", "NodeName=n1", "State=DRAIN", "Reason=theirs"]);
    await_a_pass(&server.api);
    let cordon =
        |node| server.api.post("/api/v1/cordons", &json!({"host": node, "reason": "fans"})).json();
    let [first, _] = ["n1", "n2"].map(cordon);
    eventually(|| cluster.closure("n2"), |why| why.as_deref() == Some("ed gpuherd: fans"));
    server.api.delete(&format!("/api/v1/cordons/{}", first["id"]));
    await_a_pass(&server.api);
    assert_eq!(cluster.closure("n1").as_deref(), Some("ed theirs"));
    assert!(
        jobs(&server.api, "waiting").iter().any(|own| text(&own["reason"]).contains("no quota"))
    );

    server.process.stop(Signal::SIGTERM);
    cluster.connector.as_mut().unwrap().printed_after("reporting to gpuherd fails");
    cluster.kill_connector();
    let [eager, held] = [&[][..], &["--hold"]].map(|more| {
        let output = cluster.as_a_user(
            &[&["sbatch", "--parsable", "--job-name=users", "--gpus=1", "--wrap=true"], more]
                .concat(),
        );
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    });
    let refusal = cluster.as_a_user(&["scontrol", "release", &eager]);
    assert!(!refusal.status.success(), "{refusal:?}");
    assert!(cluster.as_a_user(&["scontrol", "release", &held]).status.success());
    eventually(
        || cluster.squeue("users", "PENDING", "Reason"),
        |own| own.len() == 2 && own.contains(&"BeginTime".into()),
    );
    cluster.slurm.output("scancel", &["--name=users"]);

    let released = cluster.command("release").output().unwrap();
    assert!(
        String::from_utf8_lossy(&released.stdout).contains("Jobs released: 7."),
        "{released:?}"
    );
    cluster.await_starts("team", 1);
    assert_eq!((cluster.closure("n2"), cluster.closure("n1").is_some()), (None, true));
    assert_eq!((cluster.nodes("good"), cluster.starts("good")), (vec!["n3".to_owned()], 1));
}
