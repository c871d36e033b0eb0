//! Slurm jobs as holders. A cgroup shows that a job is here, and the controller is asked once for each
//! what it has. `CUDA_VISIBLE_DEVICES` is never read: it restarts at 0 in each job, and users set it.

mod gres;
mod job;
mod node;
mod ranges;
mod scontrol;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gpuherd_protocol::{Cause, Problem, Workload, limits};

use self::gres::Numbering;
use self::job::Job;
use self::node::JobDir;
use super::cgroup::JobCgroup;
use super::{AttributionSettings, Bookings, Claim, Owner};
use crate::errand::Errand;
use crate::host::HostFiles;

/// So that a controller in trouble is not asked by every node at every sample.
const RETRY: Duration = Duration::from_secs(60);
/// Slurm can leave a cgroup behind, so a job whose cgroup is empty is checked this often.
const RECHECK: Duration = Duration::from_secs(600);

pub struct Slurm {
    files: HostFiles,
    settings: AttributionSettings,
    /// Started when first needed, so that other hosts pay nothing.
    errand: Option<Errand<Vec<JobCgroup>, Report>>,
    is_node: bool,
    report: Report,
}

#[derive(Default)]
struct Report {
    /// By their cgroups' keys.
    jobs: BTreeMap<String, Job>,
    claims: Vec<Claim>,
    is_complete: bool,
    problems: Vec<Problem>,
}

impl Slurm {
    pub fn new(files: &HostFiles, settings: &AttributionSettings) -> Self {
        let (files, settings) = (files.clone(), settings.clone());
        Self { files, settings, errand: None, is_node: false, report: Report::default() }
    }

    /// `busy` are the jobs that have a process on a GPU.
    pub fn ask(&mut self, busy: Vec<JobCgroup>) {
        self.is_node = !busy.is_empty() || node::runs_slurm(&self.files.root);
        let Some(scontrol) = self.settings.scontrol.as_ref().filter(|_| self.is_node) else {
            return;
        };
        let errand = self.errand.get_or_insert_with(|| {
            let mut clerk = Clerk {
                files: self.files.clone(),
                scontrol: scontrol.clone(),
                node_name: self.settings.node_name.clone(),
                answers: BTreeMap::new(),
                contains_jobs: None,
                failure: None,
            };
            Errand::new(move |busy| clerk.report(busy))
        });
        errand.send(busy);
    }

    /// `None` on a host that is no node.
    pub fn bookings(&mut self, deadline: Instant) -> Option<Bookings> {
        self.is_node.then_some(())?;
        let Some(errand) = &mut self.errand else {
            return Some(super::switched_off("Slurm", "slurm"));
        };
        match errand.wait(deadline) {
            Some(report) => self.report = report,
            None => self.report.is_complete = false,
        }
        let Report { claims, is_complete, problems, .. } = &self.report;
        Some(Bookings {
            claims: claims.clone(),
            is_complete: *is_complete,
            problems: problems.clone(),
        })
    }

    /// Its id is its number, which is the same on all its nodes and is what its user knows.
    pub fn workload(&self, key: &str) -> Workload {
        let jobs = &self.report.jobs;
        let job = jobs.get(key).or_else(|| jobs.values().find(|job| job.number == key));
        let id = limits::fitted(job.map_or(key, |job| &job.number));
        let name = job.map(|job| limits::fitted(&job.name)).filter(|name| !name.is_empty());
        Workload {
            name: name.unwrap_or_else(|| limits::fitted(&format!("job {id}"))),
            id,
            kind: "slurm_job".to_owned(),
            tags: job.map(|job| job.tags.clone()).unwrap_or_default(),
        }
    }
}

/// Asks the controller, and keeps its answers.
struct Clerk {
    files: HostFiles,
    scontrol: PathBuf,
    node_name: String,
    answers: BTreeMap<String, Answer>,
    contains_jobs: Option<(Instant, bool)>,
    failure: Option<(Instant, String)>,
}

struct Answer {
    job: Job,
    inode: Option<u64>,
    at: Instant,
}

impl Clerk {
    fn report(&mut self, busy: Vec<JobCgroup>) -> Report {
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
        let mut report = Report { is_complete: true, ..Report::default() };
        let (mut is_guessing, mut is_unnamed) = (false, false);
        for (key, (cgroup, dir)) in here {
            let node = cgroup.node.clone().unwrap_or_else(|| self.node_name());
            let job = self.job(cgroup, dir, &node);
            let numbering = Numbering::parse(&gres_conf, &node);
            for &(index, share) in job.gres.iter().flatten() {
                is_guessing |= numbering == Numbering::Unknown;
                let (owner, device) = (Owner::Job(job.number.clone()), numbering.device(index));
                report.claims.push(Claim { owner, device, share });
            }
            report.is_complete &= job.gres.is_some();
            is_unnamed |= job.gres.is_none() && self.answers.contains_key(key);
            report.jobs.insert(key.clone(), job);
        }
        report.problems = self.problems(is_guessing, is_unnamed);
        report
    }

    /// Slurm's names are short ones, unless the site says otherwise.
    fn node_name(&self) -> String {
        self.node_name.split('.').next().unwrap_or_default().to_owned()
    }

    fn job(&mut self, cgroup: &JobCgroup, dir: Option<&JobDir>, node: &str) -> Job {
        let inode = dir.map(|dir| dir.inode);
        if let Some(answer) = self.answers.get_mut(&cgroup.key).filter(|own| own.inode == inode) {
            let is_due = answer.at.elapsed() >= RECHECK;
            if is_due {
                answer.at = Instant::now();
            }
            if !(is_due && dir.is_some_and(JobDir::is_empty)) {
                return answer.job.clone();
            }
        }
        let by_title = dir
            .filter(|_| super::cgroup::is_sluid(&cgroup.key))
            .and_then(|dir| dir.number(&self.files));
        let number = by_title.unwrap_or_else(|| cgroup.key.clone());
        let ended = || Job { number: number.clone(), gres: Some(Vec::new()), ..Job::default() };
        let asked =
            self.run(|scontrol| match scontrol::run(scontrol, &["-d", "show", "job", &number]) {
                Err(error) if error.to_string().contains("Invalid job id") => Ok(ended()),
                output => job::parse(&output?, &number, node).context("its answer cannot be read"),
            });
        if let Some(job) = asked {
            self.answers.insert(cgroup.key.clone(), Answer { job, inode, at: Instant::now() });
        }
        let known = self.answers.get(&cgroup.key).filter(|own| own.inode == inode);
        known.map_or_else(|| Job { number, ..Job::default() }, |answer| answer.job.clone())
    }

    /// Once, and again from time to time while the setting is wrong.
    fn check_config(&mut self) {
        if self.contains_jobs.is_some_and(|(at, contains)| contains || at.elapsed() < 6 * RECHECK) {
            return;
        }
        if let Some(config) = self.run(|scontrol| scontrol::run(scontrol, &["show", "config"])) {
            let flags = config.lines().find(|line| line.starts_with("PrologFlags"));
            let contains = flags.is_some_and(|flags| flags.to_lowercase().contains("contain"));
            self.contains_jobs = Some((Instant::now(), contains));
        }
    }

    fn run<T>(&mut self, ask: impl FnOnce(&std::path::Path) -> Result<T>) -> Option<T> {
        self.failure.is_none().then_some(())?;
        ask(&self.scontrol)
            .map_err(|error| self.failure = Some((Instant::now(), format!("{error:#}"))))
            .ok()
    }

    fn problems(&self, is_guessing: bool, is_unnamed: bool) -> Vec<Problem> {
        let failing = self.failure.as_ref().map(|(_, why)| {
            format!(
                "scontrol fails ({why}), so a job that holds an unused GPU is not seen; check that \
                 `scontrol show config` works for the agent's user, or pass --scontrol PATH"
            )
        });
        let guessing = "the agent finds no GPUs for this node in gres.conf, and takes GRES index N for \
                        /dev/nvidiaN; set SLURM_CONF to the slurm.conf beside it, or pass --node-name";
        let unnamed = format!(
            "a job here has no node named {}; pass --node-name with Slurm's name for it",
            self.node_name()
        );
        let messages =
            [failing, is_guessing.then(|| guessing.into()), is_unnamed.then_some(unnamed)];
        let uncontained = self.contains_jobs.filter(|&(_, contains)| !contains).map(|_| {
            Cause::SlurmUncontained.problem(
                "a job that has started no step here has no cgroup, so its GPUs show as unallocated; \
                 set PrologFlags=contain and ProctrackType=proctrack/cgroup in slurm.conf",
            )
        });
        messages
            .into_iter()
            .flatten()
            .map(|text| Cause::SlurmFailing.problem(text))
            .chain(uncontained)
            .collect()
    }
}
