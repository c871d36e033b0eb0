//! Slurm jobs as holders. A cgroup shows that a job is here, and the controller is asked once for each
//! what it has. `CUDA_VISIBLE_DEVICES` is never read: it restarts at 0 in each job, and users set it.

mod clerk;
mod gres;
mod job;
mod node;
mod ranges;
mod scontrol;

use std::time::Instant;

use gpuherd_protocol::{Workload, limits};

use self::clerk::{Clerk, Report};
use super::cgroup::JobCgroup;
use super::{AttributionSettings, Bookings};
use crate::errand::Errand;
use crate::host::HostFiles;

pub struct Slurm {
    files: HostFiles,
    settings: AttributionSettings,
    /// Started when first needed, so that other hosts pay nothing.
    errand: Option<Errand<Vec<JobCgroup>, Report>>,
    is_node: bool,
    report: Report,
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
            let mut clerk = Clerk::new(&self.files, scontrol, &self.settings.node_name);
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
