//! From a poll to a report.

use std::collections::HashMap;

use gpuherd_protocol::clusters::{self, Ask, JobState, Report, System, Unit};
use gpuherd_protocol::scheduling::Reason;

use super::ask::{self, Constraints};
use super::custody::{self, Custody};
use super::job::{Job, State};
use super::node::Node;
use super::poll::{Config, Extras, Queue};
use super::settings::Settings;
use crate::groups::{Group, Groups};
use crate::trim;

/// Slurm's reasons for a wait that is not for GPUs.
const BLOCKED: [&str; 3] = ["Dependency", "BeginTime", "JobArrayTaskLimit"];

/// The cluster at one moment.
pub struct Scene<'a> {
    pub settings: &'a Settings,
    pub config: &'a Config,
    pub nodes: &'a [Node],
    pub queue: &'a Queue,
    pub extras: &'a HashMap<u32, Extras>,
    /// Unix seconds.
    pub now: i64,
}

pub struct Surveyed<'a> {
    pub job: &'a Job,
    pub custody: Custody,
    /// Why gpuherd was not asked about it.
    pub problem: Option<Reason>,
}

struct Surveyor<'a> {
    scene: &'a Scene<'a>,
    groups: Groups,
    /// Of each array: the tasks that run or have been asked for.
    tasks: HashMap<u32, usize>,
}

pub fn survey<'a>(scene: &'a Scene) -> (Report, Vec<Surveyed<'a>>) {
    let mut surveyor = Surveyor { scene, groups: Groups::default(), tasks: HashMap::new() };
    let of = |job| Surveyed { job, custody: custody::of(job, scene.settings), problem: None };
    let mut all = Vec::from_iter(scene.queue.jobs.iter().map(of));
    for own in all.iter().filter(|own| own.job.holds_nodes() || own.custody == Custody::Starting) {
        *surveyor.tasks.entry(own.job.array).or_default() += 1;
    }
    let (mut jobs, mut units) = (Vec::new(), Vec::new());
    for own in all.iter_mut().filter(|own| own.job.gpus > 0) {
        let (job, mut ask) = (own.job, None);
        if matches!(own.custody, Custody::Held | Custody::Loose) {
            (ask, own.problem) =
                surveyor.ask(job).map_or_else(|why| (None, Some(why)), |ask| (Some(ask), None));
        }
        if own.problem.is_none() && !matches!(own.custody, Custody::None | Custody::Stray) {
            let name = format!("{} (job {})", job.name, job.id);
            units.push(Unit {
                key: job.id.clone(),
                name,
                jobs: vec![job.id.clone()],
                ask,
                shielded_by: None,
            });
        }
        jobs.extend(surveyor.job(own));
    }
    let mut nodes = nodes(scene, &all);
    surveyor.groups.list_on(&mut nodes);
    let (instance, omitted_jobs) = (scene.config.cluster_name.clone(), scene.queue.omitted);
    (
        Report {
            system: System::Slurm,
            instance,
            reclaims_idle: false,
            nodes,
            jobs,
            omitted_jobs,
            units,
        },
        all,
    )
}

impl<'a> Surveyor<'a> {
    fn constraints(&self, job: &'a Job) -> Constraints<'a> {
        let never = self.scene.extras.get(&job.array).map_or(&[][..], |own| &own.excluded_nodes);
        Constraints::of(job, never, self.scene.settings)
    }

    fn group(&mut self, constraints: &Constraints) -> Group {
        let nodes = self.scene.nodes;
        self.groups.of(constraints, || {
            (0..nodes.len()).filter(|&at| constraints.allow(&nodes[at])).collect()
        })
    }

    fn ask(&mut self, job: &'a Job) -> Result<Ask, Reason> {
        let Scene { settings, config, nodes, extras, now, .. } = *self.scene;
        if let Some(mark) = job
            .mark
            .as_ref()
            .filter(|mark| mark.told.reason.code == "rolled_back" && now < mark.until)
        {
            return Err(mark.told.reason.clone());
        }
        if let Some(what) = job.blocker(now) {
            return Err(Reason::new("blocked", format!("It waits for {what}.")));
        }
        let throttle = extras.get(&job.array).and_then(|own| own.throttle).filter(|&most| most > 0);
        if let Some(most) = throttle.filter(|most| self.tasks.get(&job.array) >= Some(most)) {
            return Err(Reason::new("blocked", format!("Its array may run {most} at a time.")));
        }
        let mut constraints = self.constraints(job);
        let mut group = self.group(&constraints);
        let able = Vec::from_iter(group.nodes.iter().map(|&at| &nodes[at]));
        let ask = ask::ask(job, &able, config.books_memory, settings)?;
        if job.is_exclusive {
            constraints.exact_gpus = Some(ask.gpus_per_node);
            group = self.group(&constraints);
        }
        *self.tasks.entry(job.array).or_default() += 1;
        Ok(Ask { group: self.groups.name(&group)?, ..ask })
    }

    /// `None` if it ended without having run.
    fn job(
        &mut self,
        &Surveyed { job, custody, ref problem }: &Surveyed<'a>,
    ) -> Option<clusters::Job> {
        let is_blocked = match custody {
            Custody::None | Custody::Stray => {
                job.is_held || BLOCKED.iter().any(|own| job.reason.starts_with(own))
            }
            _ => problem.as_ref().is_some_and(|own| own.code == "blocked"),
        };
        let state = match job.state {
            State::Pending if is_blocked => JobState::Blocked,
            State::Pending => JobState::Waiting,
            State::Running | State::Completing => JobState::Running,
            _ if job.nodes.is_empty() => return None,
            State::Exited | State::Killed => JobState::Ended,
        };
        // While a requeued job lets go of its nodes, it has the times of its next attempt.
        let started_at = job.started_at.filter(|&time| time >= job.submitted_at);
        let told = job
            .mark
            .as_ref()
            .filter(|_| custody == Custody::Held)
            .map(|mark| &mark.told.reason.message);
        let group = (job.state == State::Pending).then(|| self.group(&self.constraints(job)));
        Some(clusters::Job {
            id: job.id.clone(),
            workload: job.task.map(|_| job.number.to_string()),
            name: job.name.clone(),
            state,
            gpus: job.gpus,
            nodes: place(job, custody).to_vec(),
            could_use: group
                .and_then(|own| Some(self.scene.nodes[*own.nodes.first()?].name.clone())),
            tags: trim::tags([
                ("user", Some(&*job.user)),
                ("account", Some(&job.account)),
                ("partition", Some(&job.partitions.join(","))),
                ("qos", Some(&job.qos)),
            ]),
            reason: (job.state == State::Pending)
                .then(|| told.unwrap_or(&job.reason).clone())
                .filter(|own| own != "None"),
            submitted_at: job.submitted_at,
            // Slurm counts the connector's own hold as no wait.
            eligible_at: job.eligible_at.filter(|_| job.mark.is_none()),
            started_at,
            ended_at: job.ended_at,
        })
    }
}

fn place(job: &Job, custody: Custody) -> &[String] {
    match job.state {
        _ if custody == Custody::Starting => &job.required_nodes,
        State::Pending => &[],
        _ => &job.nodes,
    }
}

fn nodes(Scene { settings, config, nodes, .. }: &Scene, jobs: &[Surveyed]) -> Vec<clusters::Node> {
    let mut taken = HashMap::<&str, [u64; 2]>::new();
    for Surveyed { job, .. } in
        jobs.iter().filter(|own| own.custody == Custody::None && own.job.holds_nodes())
    {
        for node in &job.nodes {
            let ([cpus, bytes], count) = (taken.entry(node).or_default(), job.nodes.len() as u64);
            *cpus += u64::from(job.cpus).div_ceil(count);
            *bytes = bytes.saturating_add(job.memory_bytes / count);
        }
    }
    let node = |node: &Node| {
        let [cpus, bytes] = taken.get(&*node.name).copied().unwrap_or_default();
        let managed = settings.manages_one_of(&node.partitions);
        clusters::Node {
            name: node.name.clone(),
            hostname: Some(node.hostname.clone())
                .filter(|name| *name != node.name && !name.is_empty()),
            gpus: node.gpu_count(),
            unusable_gpus: if node.is_open { 0 } else { node.gpu_count() },
            model: node.gpus.iter().find_map(|own| own.kind.clone()),
            managed,
            milli_cpus: managed.then(|| u64::from(node.cpus).saturating_sub(cpus) * 1_000),
            memory_bytes: (managed && config.books_memory)
                .then(|| node.memory_bytes.saturating_sub(bytes)),
            tags: trim::tags(["rack", "block", "zone"].map(|level| (level, node.level(level)))),
            groups: Vec::new(),
        }
    };
    nodes.iter().map(node).collect()
}
