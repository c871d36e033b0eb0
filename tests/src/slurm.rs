//! A real Slurm controller and its nodes, on loopback. Their GPUs are empty files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::{User, getuid};
use tempfile::TempDir;

use crate::programs::{free_port, search_path};
use crate::{Running, eventually, repository};

pub struct Slurm {
    daemons: Vec<Running>,
    dir: TempDir,
}

impl Slurm {
    /// With the one node `localhost`.
    pub fn start(gpus: usize) -> Self {
        Self::with_nodes(&["localhost"], gpus, false)
    }

    /// All are in the partition `train`. With `holds`, the shipped job_submit script manages that.
    pub fn with_nodes(nodes: &[&str], gpus: usize, holds: bool) -> Self {
        let mut slurm =
            Self { daemons: Vec::new(), dir: TempDir::new().expect("a temporary folder") };
        let dir = slurm.dir.path().display().to_string();
        let user = User::from_uid(getuid()).ok().flatten().expect("this user has a name").name;
        let mut config = format!(
            "ClusterName=test\nSlurmctldHost=localhost(127.0.0.1)\nSlurmctldPort={}\n\
             CommunicationParameters=NoCtldInAddrAny,NoInAddrAny\nSlurmUser={user}\nSlurmdUser={user}\n\
             AuthType=auth/none\nCredType=cred/none\nMpiDefault=none\nMailProg=/bin/true\n\
             ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nSelectType=select/cons_tres\n\
             SelectTypeParameters=CR_CPU\nSlurmdParameters=config_overrides\nGresTypes=gpu\n\
             SchedulerParameters=sched_interval=1,batch_sched_delay=0\nKillWait=2\nLicenses=solver:1\n\
             StateSaveLocation={dir}\nSlurmdSpoolDir={dir}/%n\n\
             SlurmctldPidFile={dir}/controller.pid\nSlurmdPidFile={dir}/%n.pid\n\
             PartitionName=train Nodes=ALL Default=YES State=UP\n",
            free_port(),
        );
        for node in nodes {
            let port = free_port();
            config += &format!(
                "NodeName={node} NodeHostname=localhost NodeAddr=127.0.0.1 Port={port} CPUs={gpus} Gres=gpu:{gpus}\n"
            );
        }
        let write =
            |name: &str, text: &str| fs::write(slurm.dir.path().join(name), text).expect("a file");
        if holds {
            let script = fs::read_to_string(repository().join("deploy/slurm/job_submit.lua"))
                .expect("the script");
            let script = script.replace(r#"{ "gpu" }"#, r#"{ "train" }"#);
            write(
                "job_submit.lua",
                &script.replace("[0] = true", &format!("[{}] = true", getuid())),
            );
            config += "JobSubmitPlugins=lua\n";
        }
        write("slurm.conf", &config);
        write("gres.conf", &format!("Name=gpu File={dir}/nvidia[0-{}]\n", gpus - 1));
        (0..gpus).for_each(|minor| write(&format!("nvidia{minor}"), ""));
        slurm.daemons.push(Running::start(slurm.command("slurmctld").arg("-D")));
        for node in nodes {
            slurm.daemons.push(Running::start(slurm.command("slurmd").args(["-D", "-N", node])));
        }
        eventually(
            || slurm.output("sinfo", &["--noheader", "--format=%t"]),
            |state| state == "idle",
        );
        slurm
    }

    pub fn config(&self) -> PathBuf {
        self.dir.path().join("slurm.conf")
    }

    /// Jobs run in it.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Of the account `vision`. Returns its number once it runs.
    pub fn start_job(&self, name: &str, gpus: usize) -> String {
        let (name, gres) = (format!("--job-name={name}"), format!("--gres=gpu:{gpus}"));
        let flags = [
            "--parsable",
            "--account=vision",
            "--output=/dev/null",
            "--wrap=sleep 300",
            &name,
            &gres,
        ];
        let number = self.output("sbatch", &flags);
        eventually(
            || self.output("squeue", &["--noheader", "--format=%t", "--jobs", &number]),
            |state| state == "R",
        );
        number
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", search_path()).env("SLURM_CONF", self.config());
        command.env("SLURM_TIME_FORMAT", "%s").current_dir(self.dir.path());
        command
    }

    pub fn output(&self, program: &str, arguments: &[&str]) -> String {
        let output = self.command(program).args(arguments).output().expect("Slurm is installed");
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }
}

impl Drop for Slurm {
    /// Jobs would outlive the daemons.
    fn drop(&mut self) {
        self.output("scancel", &["--partition=train"]);
        if std::thread::panicking() {
            std::thread::sleep(std::time::Duration::from_secs(3));
        } else {
            eventually(|| self.output("squeue", &["--noheader"]), String::is_empty);
        }
    }
}
