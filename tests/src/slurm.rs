//! A real Slurm controller and one node, on loopback. Its GPUs are empty files.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use nix::unistd::{User, getuid};
use tempfile::TempDir;

use crate::programs::{free_port, search_path};
use crate::{Running, eventually};

pub struct Slurm {
    daemons: Vec<Running>,
    dir: TempDir,
}

impl Slurm {
    pub fn start(gpus: usize) -> Self {
        let mut slurm =
            Self { daemons: Vec::new(), dir: TempDir::new().expect("a temporary folder") };
        let dir = slurm.dir.path().display().to_string();
        let user = User::from_uid(getuid()).ok().flatten().expect("this user has a name").name;
        let config = format!(
            "ClusterName=test\nSlurmctldHost=localhost(127.0.0.1)\nSlurmctldPort={}\nSlurmdPort={}\n\
             CommunicationParameters=NoCtldInAddrAny,NoInAddrAny\nSlurmUser={user}\nSlurmdUser={user}\n\
             AuthType=auth/none\nCredType=cred/none\nMpiDefault=none\nMailProg=/bin/true\n\
             ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nSelectType=select/cons_tres\n\
             SelectTypeParameters=CR_CPU\nSlurmdParameters=config_overrides\nGresTypes=gpu\n\
             StateSaveLocation={dir}\nSlurmdSpoolDir={dir}/node\n\
             SlurmctldPidFile={dir}/controller.pid\nSlurmdPidFile={dir}/node.pid\n\
             NodeName=localhost NodeAddr=127.0.0.1 CPUs={gpus} Gres=gpu:{gpus}\n\
             PartitionName=train Nodes=ALL Default=YES State=UP\n",
            free_port(),
            free_port()
        );
        let write =
            |name: &str, text: &str| fs::write(slurm.dir.path().join(name), text).expect("a file");
        write("slurm.conf", &config);
        write("gres.conf", &format!("Name=gpu File={dir}/nvidia[0-{}]\n", gpus - 1));
        (0..gpus).for_each(|minor| write(&format!("nvidia{minor}"), ""));
        slurm.daemons.push(Running::start(slurm.command("slurmctld").arg("-D")));
        slurm.daemons.push(Running::start(slurm.command("slurmd").args(["-D", "-N", "localhost"])));
        eventually(
            || slurm.output("sinfo", &["--noheader", "--format=%t"]),
            |state| state == "idle",
        );
        slurm
    }

    pub fn config(&self) -> PathBuf {
        self.dir.path().join("slurm.conf")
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

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", search_path()).env("SLURM_CONF", self.config());
        command.current_dir(self.dir.path());
        command
    }

    fn output(&self, program: &str, arguments: &[&str]) -> String {
        let output = self.command(program).args(arguments).output().expect("Slurm is installed");
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }
}

impl Drop for Slurm {
    /// Jobs would outlive the daemons.
    fn drop(&mut self) {
        self.output("scancel", &["--partition=train"]);
        if !std::thread::panicking() {
            eventually(|| self.output("squeue", &["--noheader"]), String::is_empty);
        }
    }
}
