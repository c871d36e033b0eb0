//! Asks the controller about each job that has a cgroup here, and keeps its answers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use gpuherd_protocol::{Cause, Problem};

use super::gres::Numbering;
use super::job::{self, Job};
use super::node::{self, JobDir};
use super::scontrol;
use crate::holders::cgroup::{JobCgroup, is_sluid};
use crate::holders::{Claim, Owner};
use crate::host::HostFiles;

/// So that a controller in trouble is not asked by every node at every sample.
const RETRY: Duration = Duration::from_secs(60);
/// Slurm can leave a cgroup behind, so a job whose cgroup is empty is checked, ever more rarely.
const LONGEST_RECHECK: Duration = Duration::from_secs(600);
const CONFIG_RECHECK: Duration = Duration::from_secs(3_600);

#[derive(Default)]
pub struct Report {
    /// By their cgroups' keys.
    pub jobs: BTreeMap<String, Job>,
    pub claims: Vec<Claim>,
    pub is_complete: bool,
    pub problems: Vec<Problem>,
}

pub struct Clerk {
    files: HostFiles,
    scontrol: PathBuf,
    node_name: String,
    answers: BTreeMap<String, Answer>,
    contains_jobs: Option<(Instant, bool)>,
    /// Of the command itself, which stops all asking for a while.
    failure: Option<(Instant, String)>,
}

struct Answer {
    job: Job,
    doubt: Option<Doubt>,
    inode: Option<u64>,
    at: Instant,
    /// How long the answer stands while the cgroup is empty.
    trusted_for: Duration,
}

/// Why a job's GPUs are not known for sure.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Doubt {
    Hidden,
    Unreadable,
    NodeUnnamed,
    NoGresConf,
}

impl Doubt {
    fn advice(self) -> &'static str {
        match self {
            Self::Hidden => {
                "the controller does not show the agent a job that runs here, so its unused GPUs are \
                 not seen; with PrivateData=jobs, run the agent as root or as an operator"
            }
            Self::Unreadable => {
                "scontrol's answer about a job here cannot be read, so only its processes count; \
                 look for a line break in its name"
            }
            Self::NodeUnnamed => {
                "this host is not among the nodes of a job that runs here; pass --node-name with \
                 Slurm's name for it"
            }
            Self::NoGresConf => {
                "the agent finds no GPUs for this node in gres.conf, and takes GRES index N for \
                 /dev/nvidiaN; set SLURM_CONF to the slurm.conf beside it, or pass --node-name"
            }
        }
    }
}

impl Clerk {
    pub fn new(files: &HostFiles, scontrol: &Path, node_name: &str) -> Self {
        Self {
            files: files.clone(),
            scontrol: scontrol.to_owned(),
            node_name: node_name.to_owned(),
            answers: BTreeMap::new(),
            contains_jobs: None,
            failure: None,
        }
    }

    /// `busy` are the jobs that have a process on a GPU.
    pub fn report(&mut self, busy: Vec<JobCgroup>) -> Report {
        let dirs = node::job_dirs(&self.files.root);
        let seen = busy
            .iter()
            .map(|job| (job, None))
            .chain(dirs.iter().map(|dir| (&dir.cgroup, Some(dir))));
        let here = BTreeMap::from_iter(seen.map(|(job, dir)| (&job.key, (job, dir))));
        self.answers.retain(|key, _| here.contains_key(key));
        self.failure.take_if(|(at, _)| at.elapsed() >= RETRY);
        self.check_config();

        let gres_conf = node::gres_conf(&self.files.root);
        let (mut report, mut doubts) =
            (Report { is_complete: true, ..Report::default() }, BTreeSet::new());
        for (key, (cgroup, dir)) in here {
            let node = cgroup.node.clone().unwrap_or_else(|| self.node_name.clone());
            let job = self.job(key, dir, &node);
            let numbering = Numbering::parse(&gres_conf, &node);
            for &(index, share) in job.gres.iter().flatten() {
                doubts.extend((numbering == Numbering::Unknown).then_some(Doubt::NoGresConf));
                let (owner, device) = (Owner::Job(job.number.clone()), numbering.device(index));
                report.claims.push(Claim { owner, device, share });
            }
            report.is_complete &= job.gres.is_some();
            report.jobs.insert(key.clone(), job);
        }
        doubts.extend(self.answers.values().filter_map(|answer| answer.doubt));
        report.problems = self.problems(doubts);
        report
    }

    fn job(&mut self, key: &str, dir: Option<&JobDir>, node: &str) -> Job {
        let (inode, is_empty) = (dir.map(|dir| dir.inode), || dir.is_some_and(JobDir::is_empty));
        let known = self.answers.get(key).filter(|answer| answer.inode == inode);
        let known = known.map(|answer| (answer.job.clone(), answer.at, answer.trusted_for));
        if let Some((job, at, trusted_for)) = &known {
            let may_hold = job.gres.as_ref().is_none_or(|gres| !gres.is_empty());
            if !(may_hold && at.elapsed() >= *trusted_for && is_empty()) {
                return job.clone();
            }
        }
        let by_title = dir.filter(|_| is_sluid(key)).and_then(|dir| dir.number(&self.files));
        let unknown = Job { number: by_title.unwrap_or_else(|| key.to_owned()), ..Job::default() };
        let Some(output) = self.run(&["-d", "show", "job", &unknown.number]) else {
            return known.map_or(unknown, |(job, ..)| job);
        };
        let (job, doubt) = match output.map(|output| job::parse(&output, &unknown.number, node)) {
            Some(Some(job)) if job.gres.is_none() => (job, Some(Doubt::NodeUnnamed)),
            Some(Some(job)) => (job, None),
            Some(None) => (unknown, Some(Doubt::Unreadable)),
            None if is_empty() => (Job { gres: Some(Vec::new()), ..unknown }, None),
            None => (unknown, Some(Doubt::Hidden)),
        };
        let before = known.map_or(Duration::ZERO, |(.., trusted_for)| trusted_for);
        let trusted_for =
            if is_empty() { (2 * before).clamp(RETRY, LONGEST_RECHECK) } else { Duration::ZERO };
        self.answers.insert(
            key.to_owned(),
            Answer { job: job.clone(), doubt, inode, at: Instant::now(), trusted_for },
        );
        job
    }

    /// Once, and again from time to time while the setting is wrong.
    fn check_config(&mut self) {
        if self
            .contains_jobs
            .is_some_and(|(at, contains)| contains || at.elapsed() < CONFIG_RECHECK)
        {
            return;
        }
        if let Some(config) = self.run(&["show", "config"]).flatten() {
            let flags = config.lines().find(|line| line.starts_with("PrologFlags"));
            let contains = flags.is_some_and(|flags| flags.to_lowercase().contains("contain"));
            self.contains_jobs = Some((Instant::now(), contains));
        }
    }

    /// `None` if scontrol fails, and `Some(None)` if the controller knows no such job.
    fn run(&mut self, arguments: &[&str]) -> Option<Option<String>> {
        self.failure.is_none().then_some(())?;
        match scontrol::run(&self.scontrol, arguments) {
            Ok(output) => Some(Some(output)),
            Err(error) if error.to_string().contains("Invalid job id") => Some(None),
            Err(error) => {
                self.failure = Some((Instant::now(), format!("{error:#}")));
                None
            }
        }
    }

    fn problems(&self, doubts: BTreeSet<Doubt>) -> Vec<Problem> {
        let failing = self.failure.as_ref().map(|(_, why)| {
            Cause::SlurmFailing.problem(format!(
                "scontrol fails ({why}), so a job that holds an unused GPU is not seen; check that \
                 `scontrol show config` works for the agent's user, or pass --scontrol PATH"
            ))
        });
        let uncontained = self.contains_jobs.filter(|&(_, contains)| !contains).map(|_| {
            Cause::SlurmUncontained.problem(
                "a job that has started no step here has no cgroup, so its GPUs show as unallocated; \
                 set PrologFlags=contain and ProctrackType=proctrack/cgroup in slurm.conf",
            )
        });
        let doubted = doubts.into_iter().map(|doubt| Cause::SlurmFailing.problem(doubt.advice()));
        failing.into_iter().chain(doubted).chain(uncontained).collect()
    }
}
