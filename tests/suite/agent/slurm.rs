//! Slurm jobs as holders.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use gpuherd_tests::{Agent, Running, Slurm};
use serde_json::json;

use super::{codes, held_by, workload};

const SLUID: &str = "s5K1KKYAYG5D00";

/// As Slurm 26.05 makes it, with the job's number only in the title of the step's daemon.
fn add_sluid_cgroup(agent: &Agent, job: &str) -> String {
    let path = format!("/system.slice/slurmstepd.scope/{SLUID}/step_batch");
    agent.write(&format!("sys/fs/cgroup{path}/slurm/cgroup.procs"), "900\n");
    agent.write("proc/900/cmdline", &format!("slurmstepd: [{job}.batch]\0"));
    path + "/user/task_0"
}

#[test]
fn without_the_controller_a_job_is_still_known_by_its_cgroup_in_every_layout() {
    let on = |pid| format!("[[gpus]]\nprocesses = [{{ pid = {pid}, memory_mib = 9 }}]\n");
    let agent = Agent::new(&Vec::from_iter((1..=5).map(on)).concat());
    let cgroups = [
        "/slurm/uid_0/job_11/step_0/task_0",
        "/slurm_gpu-01/uid_0/job_12/step_batch",
        "/system.slice/slurmstepd.scope/job_13/step_0/user/task_0",
        "/system.slice/gpu-01_slurmstepd.scope/job_14/step_interactive/user/task_0",
        &add_sluid_cgroup(&agent, "15"),
    ];
    for (pid, cgroup) in (1..).zip(cgroups) {
        agent.add_process(pid, "python", cgroup);
        // Every job's first GPU is number 0 to it.
        agent.write(&format!("proc/{pid}/environ"), "CUDA_VISIBLE_DEVICES=0\0SLURM_JOB_ID=99\0");
    }
    let batch = agent.once(&["--scontrol", agent.path("absent").to_str().unwrap()]);
    assert_eq!(held_by(&batch), ["job 11", "job 12", "job 13", "job 14", "job 15"]);
    assert_eq!(
        json!(batch.workloads[4]),
        json!({"id": "15", "kind": "slurm_job", "name": "job 15", "tags": {"user": "root"}})
    );
    assert_eq!(
        (batch.host.managed_by.as_deref(), codes(&batch)),
        (Some("slurm"), vec!["slurm_failing"])
    );
}

#[test]
#[ignore = "needs Slurm's programs: make test-clusters"]
fn a_real_controller_is_asked_once_for_each_job_and_its_indexes_follow_the_device_files() {
    // In PCI order, which is NVML's, this host's device files are 2, 3, 0 and 1.
    let agent = Agent::new("gpus = [{ minor = 2 }, { minor = 3 }, { minor = 0 }, { minor = 1 }]");
    let slurm = Slurm::start(4);
    let (first, second) = (slurm.start_job("a b", 1), slurm.start_job("sweep", 2));
    agent.write(&format!("sys/fs/cgroup/freezer/slurm/uid_0/job_{first}/cgroup.procs"), "1");
    add_sluid_cgroup(&agent, &second);
    agent.write("sys/fs/cgroup/freezer/slurm/uid_0/job_999/cgroup.procs", "");
    let counted = format!(
        "#!/bin/sh\necho \"$*\" >> {}\nexec scontrol \"$@\"\n",
        agent.path("asked").display()
    );
    fs::set_permissions(agent.write("scontrol", &counted), fs::Permissions::from_mode(0o755))
        .unwrap();
    let command = |subcommand| {
        let mut command = agent.command(subcommand);
        command.env("SLURM_CONF", slurm.config()).arg("--scontrol").arg(agent.path("scontrol"));
        command
    };

    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("--server=http://{}", silent.local_addr().unwrap());
    let running = Running::start(command("run").arg(server).env("GPUHERD_TOKEN", "token"));
    let batch = agent.next(|batch| batch.workloads.len() == 2);
    assert_eq!(held_by(&batch), ["sweep", "", "a b", "sweep"]);
    let job = workload(&batch, "a b");
    let user = nix::unistd::User::from_uid(nix::unistd::getuid()).unwrap().unwrap().name;
    assert_eq!(
        (&job.id, ["user", "account", "partition"].map(|key| &*job.tags[key])),
        (&first, [&*user, "vision", "train"])
    );
    assert_eq!(codes(&batch), ["slurm_uncontained"]);

    // Slurm removes a job's cgroup when it ends.
    fs::remove_dir_all(agent.path(&format!("sys/fs/cgroup/freezer/slurm/uid_0/job_{first}")))
        .unwrap();
    agent.next(|batch| held_by(batch) == ["sweep", "", "", "sweep"]);
    drop(running);
    let asked = fs::read_to_string(agent.path("asked")).unwrap();
    assert_eq!(
        asked,
        format!("show config\n-d show job {first}\n-d show job 999\n-d show job {second}\n")
    );

    let report = String::from_utf8(command("doctor").output().unwrap().stdout).unwrap();
    assert!(report.contains("FAILED Slurm") && report.contains("PrologFlags=contain"), "{report}");

    // A job that runs here and that the controller denies, and one whose name breaks its record.
    agent.write("sys/fs/cgroup/freezer/slurm/uid_0/job_999/cgroup.procs", "1");
    let forger = slurm.start_job("x\n   UserId=u2(2) Account=other", 1);
    agent.write(&format!("sys/fs/cgroup/freezer/slurm/uid_0/job_{forger}/cgroup.procs"), "1");
    let report = String::from_utf8(command("doctor").output().unwrap().stdout).unwrap();
    assert!(
        report.contains("PrivateData") && report.contains("a line break in its name"),
        "{report}"
    );

    // Where Slurm finds the GPUs itself, it counts them in PCI order.
    fs::write(slurm.config().with_file_name("gres.conf"), "AutoDetect=nvml").unwrap();
    let batch = serde_json::from_value(super::printed(&mut command("once"))).unwrap();
    assert_eq!(held_by(&batch), ["", "sweep", "sweep", ""]);
}
