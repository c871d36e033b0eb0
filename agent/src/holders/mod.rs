//! Who holds each GPU: those to whom a scheduler gave it, and those with a process on it.

mod cgroup;
mod claim;
mod containers;
mod kubernetes;
mod labels;
mod process;
mod slurm;
mod split;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use gpuherd_protocol::{Cause, Device, Holder, Problem, Tags, Workload};

use self::cgroup::Cgroup;
pub use self::claim::{Claim, DeviceId, GpuId, Owner, Place, PodName};
use self::containers::Containers;
use self::kubernetes::Kubernetes;
pub use self::kubernetes::{KUBELET_SOCKET, KubernetesSettings};
pub use self::labels::ChosenLabels;
use self::process::ProcessTable;
use self::slurm::Slurm;
use self::split::Role;
use crate::host::{self, HostFiles};
use crate::survey::{Gpu, Usage};

/// On a workload that uses a GPU which its scheduler did not give it.
const UNBOOKED: &str = "unbooked";

#[derive(Clone)]
pub struct AttributionSettings {
    /// `None` where it is switched off.
    pub kubernetes: Option<KubernetesSettings>,
    pub scontrol: Option<std::path::PathBuf>,
    /// The host's name in Kubernetes or Slurm.
    pub node_name: String,
    pub labels: ChosenLabels,
    pub ignored_processes: Vec<String>,
}

pub struct Attribution {
    files: HostFiles,
    processes: ProcessTable,
    containers: Containers,
    kubernetes: Kubernetes,
    slurm: Slurm,
}

#[derive(Default)]
pub struct Attributed {
    pub holders: BTreeMap<Place, Vec<Holder>>,
    pub workloads: Vec<Workload>,
    pub managed_by: Option<&'static str>,
    /// From the node's labels.
    pub host_tags: Tags,
    pub problems: Vec<Problem>,
}

/// What a scheduler that runs on this host says of it.
#[derive(Default)]
struct Bookings {
    claims: Vec<Claim>,
    /// Whatever is not among the claims is then known to be unbooked.
    is_complete: bool,
    problems: Vec<Problem>,
}

impl Attribution {
    pub fn new(files: &HostFiles, host_id: &str, settings: &AttributionSettings) -> Self {
        Self {
            files: files.clone(),
            processes: ProcessTable::new(files, host_id, &settings.ignored_processes),
            containers: Containers::new(&files.root, &settings.labels),
            kubernetes: Kubernetes::new(files, settings),
            slurm: Slurm::new(files, settings),
        }
    }

    /// `hearsay` is dcgm-exporter's, which lags, and so counts only where a scheduler cannot be asked,
    /// or names a device in a way that the source of the GPUs does not know.
    pub fn attribute(
        &mut self,
        known: &[Device],
        gpus: &[Gpu],
        mut hearsay: Vec<Claim>,
        patience: Duration,
    ) -> Attributed {
        let deadline = Instant::now() + patience;
        let pids = usages(gpus).flat_map(|(_, usage)| usage.processes.keys().copied());
        self.processes.refresh(&pids.collect());
        let (mut pods, mut jobs, mut containers) = (Vec::new(), Vec::new(), Vec::new());
        for cgroup in self.processes.all().filter_map(|(_, process)| process.cgroup.clone()) {
            match cgroup {
                Cgroup::Pod { uid } => pods.push(uid),
                Cgroup::Job(job) => jobs.push(job),
                Cgroup::Container { id } => containers.push(id),
            }
        }
        self.containers.keep_only(|id| containers.iter().any(|own| own == id));
        self.slurm.ask(jobs);
        let by_kubernetes = self.kubernetes.bookings(pods, &hearsay, deadline);
        let by_slurm = self.slurm.bookings(deadline);

        let is_complete = |own: &Option<Bookings>| own.as_ref().is_some_and(|own| own.is_complete);
        let (knows_pods, knows_jobs) = (is_complete(&by_kubernetes), is_complete(&by_slurm));
        let mut attributed = Attributed {
            managed_by: (by_kubernetes.as_ref().map(|_| "kubernetes"))
                .or(by_slurm.as_ref().map(|_| "slurm")),
            host_tags: self.kubernetes.node_tags(),
            ..Attributed::default()
        };
        let mut all =
            Bookings { is_complete: attributed.managed_by.is_some(), ..Bookings::default() };
        for own in [by_kubernetes, by_slurm].into_iter().flatten() {
            all.is_complete &= own.is_complete;
            all.claims.extend(own.claims);
            attributed.problems.extend(own.problems);
        }
        hearsay.retain(|heard| {
            let mut own = all.claims.iter().filter(|claim| claim.owner == heard.owner).peekable();
            match (own.peek(), &heard.owner) {
                (Some(_), _) => own.any(|claim| claim.device.locate(known, gpus).is_none()),
                (None, Owner::Pod(_)) => !knows_pods,
                (None, Owner::Job(_)) => !knows_jobs,
            }
        });
        all.claims.retain(|claim| hearsay.iter().all(|heard| heard.owner != claim.owner));
        all.claims.extend(hearsay);
        self.divide(known, gpus, &all, &mut attributed);
        attributed.problems.extend(self.containers.problem());
        attributed.problems.extend(self.files.check_pid_namespace().or(self.processes.problem()));
        attributed
    }

    fn divide(&mut self, known: &[Device], gpus: &[Gpu], all: &Bookings, out: &mut Attributed) {
        let mut workloads = BTreeMap::<String, Workload>::new();
        let mut enrol = |workload: Workload| {
            workloads.entry(workload.id.clone()).or_insert(workload).id.clone()
        };
        let mut booked = BTreeMap::<Place, BTreeMap<String, f64>>::new();
        let mut unmatched = None;
        for claim in &all.claims {
            let id = enrol(match &claim.owner {
                Owner::Pod(name) => self.kubernetes.named(name),
                Owner::Job(number) => self.slurm.workload(number),
            });
            let places = claim.device.locate(known, gpus);
            unmatched = unmatched.or(places.is_none().then_some(&claim.device));
            for place in places.unwrap_or_default() {
                *booked.entry(place).or_default().entry(id.clone()).or_default() += claim.share;
            }
        }
        out.problems.extend(unmatched.filter(|_| !gpus.is_empty()).map(|device| {
            Cause::UnmatchedBooking.problem(format!(
                "{device} is booked, but the agent cannot tell which GPU that is, so it can show as \
                 unallocated; let the agent see every GPU, and list ResourceSlices if you use DRA"
            ))
        }));

        let mut roles = HashMap::new();
        let mut processes = Vec::from_iter(self.processes.all());
        processes.sort_by_key(|&(pid, _)| pid);
        for (pid, process) in processes {
            let role = match &process.cgroup {
                _ if process.is_mps_daemon() => Role::MpsDaemon,
                _ if process.is_bystander => Role::Bystander,
                Some(Cgroup::Pod { uid }) => Role::Of(enrol(self.kubernetes.with_uid(uid))),
                Some(Cgroup::Job(job)) => {
                    let mut workload = self.slurm.workload(&job.key);
                    let user = process.user.as_ref().map_or("", |user| &user.name);
                    host::tag(&mut workload.tags, "user", user);
                    Role::Of(enrol(workload))
                }
                Some(Cgroup::Container { id }) => {
                    Role::Of(enrol(self.containers.workload(id, process)))
                }
                None => Role::Of(enrol(self.processes.workload(process))),
            };
            roles.insert(pid, role);
        }

        let mut holding = BTreeSet::new();
        for (place, usage) in usages(gpus) {
            let booked = booked.remove(&place).unwrap_or_default();
            let role = |pid| match &roles[&pid] {
                // Most likely it is a booker's own, and it must not take a share of that one's cost.
                _ if !booked.is_empty() && self.processes.is_unseen(pid) => {
                    let sole = booked.keys().next().filter(|_| booked.len() == 1);
                    sole.cloned().map_or(Role::Bystander, Role::Of)
                }
                Role::Of(id) => {
                    kubernetes::reconcile(id, &booked, &workloads).map_or(Role::Bystander, Role::Of)
                }
                other => other.clone(),
            };
            let holders = split::holders(&booked, usage, role);
            for holder in &holders {
                let is_unbooked = all.is_complete && unmatched.is_none() && holder.share.is_none();
                if let Some(workload) = workloads.get_mut(&holder.workload).filter(|_| is_unbooked)
                {
                    host::tag(&mut workload.tags, UNBOOKED, "true");
                }
                holding.insert(holder.workload.clone());
            }
            out.holders.insert(place, holders);
        }
        out.workloads = workloads.into_values().filter(|own| holding.contains(&own.id)).collect();
    }
}

/// Each GPU that is whole, and each slice of the others.
fn usages(gpus: &[Gpu]) -> impl Iterator<Item = (Place, &Usage)> {
    gpus.iter().enumerate().flat_map(|(at, gpu)| {
        let whole = gpu.slices.is_none().then_some((None, &gpu.usage));
        let slices =
            gpu.slices.iter().flatten().enumerate().map(|(at, own)| (Some(at), &own.usage));
        whole.into_iter().chain(slices).map(move |(slice, usage)| (Place { gpu: at, slice }, usage))
    })
}

fn switched_off(scheduler: &str, source: &str) -> Bookings {
    let message = format!(
        "{scheduler} runs here, but the agent does not ask it, so a booked GPU with no process shows \
         as unallocated; start the agent without `--without {source}`"
    );
    Bookings { problems: vec![Cause::AttributionOff.problem(message)], ..Bookings::default() }
}
