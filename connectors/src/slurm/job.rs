//! A row of `squeue`.

use anyhow::{Context, Result};
use chrono::{DateTime, Utc};

use super::hostlist;
use super::mark::{Mark, Stage};
use super::tres::{self, Gpus};

const FIELDS: [&str; 34] = [
    "JobID",
    "ArrayJobID",
    "ArrayTaskID",
    "Name",
    "UserName",
    "Account",
    "QOS",
    "Partition",
    "State",
    "Reason",
    "PriorityLong",
    "SubmitTime",
    "EligibleTime",
    "StartTime",
    "EndTime",
    "NumNodes",
    "NumCPUs",
    "NumTasks",
    "NTPerNode",
    "tres-alloc",
    "tres-per-node",
    "tres-per-job",
    "tres-per-task",
    "tres-per-socket",
    "NodeList",
    "ReqNodes",
    "Feature",
    "Dependency",
    "Requeue",
    "BatchFlag",
    "OverSubscribe",
    "Reservation",
    "HetJobID",
    "admin_comment",
];

#[derive(Clone, Debug, Default)]
pub struct Job {
    /// As commands take it: `7`, or `7_3` for a task of an array.
    pub id: String,
    /// As agents know it. A task gets its own when it is split from its array.
    pub number: u32,
    /// Its own number, unless it is a task.
    pub array: u32,
    pub task: Option<u32>,
    pub name: String,
    pub user: String,
    pub account: String,
    pub qos: String,
    pub partitions: Vec<String>,
    pub state: State,
    pub reason: String,
    pub is_held: bool,
    pub submitted_at: DateTime<Utc>,
    pub eligible_at: Option<DateTime<Utc>>,
    pub started_at: Option<DateTime<Utc>>,
    pub ended_at: Option<DateTime<Utc>>,
    /// The least, while it is pending.
    pub node_count: u32,
    pub cpus: u32,
    pub memory_bytes: u64,
    pub gpus: u32,
    pub gpu_kind: Option<String>,
    pub spread: Spread,
    pub nodes: Vec<String>,
    pub required_nodes: Vec<String>,
    pub features: String,
    pub dependency: String,
    pub can_requeue: bool,
    pub is_exclusive: bool,
    pub has_reservation: bool,
    pub is_heterogeneous: bool,
    pub mark: Option<Mark>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Pending,
    Running,
    /// It has ended or been requeued, and still has its nodes.
    Completing,
    /// By itself, or on a signal.
    Exited,
    /// By a person or by Slurm.
    Killed,
}

/// How its GPUs may be divided among nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Spread {
    #[default]
    PerNode,
    /// On as many nodes as it takes, in multiples of this.
    Freely(u32),
    /// It depends on the nodes' sockets, or it asks for several types.
    Unknown,
}

impl Job {
    /// From 26.05 an ordinary job's `OverSubscribe` is `NO` too, and `Exclusive` is read in its place.
    pub fn fields(has_exclusive: bool) -> [&'static str; FIELDS.len()] {
        FIELDS.map(|name| if has_exclusive && name == "OverSubscribe" { "Exclusive" } else { name })
    }

    pub fn read(fields: &[&str; FIELDS.len()], row: [&str; FIELDS.len()]) -> Result<Self> {
        let field =
            |name: &str| fields.iter().position(|&own| own == name).map_or("", |at| row[at]);
        // A count can be a range, as in `2-4`.
        let count = |name| field(name).split('-').next().and_then(|text| text.parse::<u32>().ok());
        let time =
            |name| DateTime::from_timestamp(field(name).parse().ok().filter(|&unix| unix > 0)?, 0);
        let unreadable = |name| move || format!("{name} is {:?}", field(name));
        let number = count("JobID").with_context(unreadable("JobID"))?;
        let (task, state) = (count("ArrayTaskID"), state(field("State")));
        let array = task.and(count("ArrayJobID")).unwrap_or(number);
        let mut job = Self {
            id: task.map_or(number.to_string(), |task| format!("{array}_{task}")),
            number,
            array,
            task,
            name: field("Name").into(),
            user: field("UserName").into(),
            account: field("Account").into(),
            qos: field("QOS").into(),
            partitions: field("Partition").split(',').map(str::to_owned).collect(),
            state,
            reason: field("Reason").into(),
            is_held: field("PriorityLong") == "0",
            submitted_at: time("SubmitTime").with_context(unreadable("SubmitTime"))?,
            eligible_at: time("EligibleTime"),
            // Until they come, these are estimates.
            started_at: time("StartTime").filter(|_| state != State::Pending),
            ended_at: time("EndTime").filter(|_| matches!(state, State::Exited | State::Killed)),
            node_count: count("NumNodes").unwrap_or(1).max(1),
            cpus: count("NumCPUs").unwrap_or(0),
            memory_bytes: tres::memory_bytes(field("tres-alloc")).unwrap_or(0),
            nodes: hostlist::expand(field("NodeList")),
            required_nodes: hostlist::expand(field("ReqNodes")),
            features: field("Feature").into(),
            dependency: field("Dependency").into(),
            can_requeue: field("Requeue") == "1" && count("BatchFlag").is_some_and(|flag| flag > 0),
            is_exclusive: field("OverSubscribe") == "NO"
                || matches!(field("Exclusive"), "NODE" | "TOPO"),
            has_reservation: !field("Reservation").is_empty(),
            is_heterogeneous: count("HetJobID").is_some_and(|id| id > 0),
            mark: Mark::read(field("admin_comment")),
            ..Self::default()
        };
        let asked = ["tres-per-node", "tres-per-job", "tres-per-task", "tres-per-socket"]
            .map(|name| tres::gpus(field(name)));
        job.count_gpus(
            asked,
            [count("NumTasks").unwrap_or(1).max(1), count("NTPerNode").unwrap_or(0)],
            tres::total_gpus(field("tres-alloc")),
        );
        Ok(job)
    }

    fn count_gpus(
        &mut self,
        asked: [Vec<Gpus>; 4],
        [tasks, tasks_per_node]: [u32; 2],
        tracked: Option<u32>,
    ) {
        let [per_node, per_job, per_task, per_socket] = asked.each_ref().map(|own| tres::sum(own));
        let per_node =
            if per_node > 0 { per_node } else { per_task.saturating_mul(tasks_per_node) };
        (self.gpus, self.spread) = match (per_node, per_job, per_task) {
            (1.., ..) => (per_node.saturating_mul(self.node_count).max(per_job), Spread::PerNode),
            (_, 1.., _) => (per_job, Spread::Freely(per_task.max(1))),
            (.., 1..) => (per_task.saturating_mul(tasks), Spread::Freely(per_task)),
            _ => (per_socket.saturating_mul(self.node_count), Spread::Unknown),
        };
        if per_node > 0 {
            self.node_count = self.gpus.div_ceil(per_node);
        }
        if asked.iter().any(|own| own.len() > 1) {
            self.spread = Spread::Unknown;
        }
        if self.state != State::Pending {
            self.gpus = tracked.unwrap_or(self.gpus);
        }
        self.gpu_kind = asked.into_iter().flatten().find_map(|own| own.kind);
    }

    pub fn stage(&self) -> Option<Stage> {
        self.mark.as_ref().map(|mark| mark.stage)
    }

    pub fn holds_nodes(&self) -> bool {
        matches!(self.state, State::Running | State::Completing)
    }

    /// Whether its list of required nodes is the connector's.
    pub fn is_pinned(&self) -> bool {
        let pins = |mark: &Mark| {
            !mark.has_own_nodes
                && matches!(mark.stage, Stage::Started | Stage::Yielding | Stage::Ending)
        };
        self.mark.as_ref().is_some_and(pins)
    }

    /// What it waits for before it can want GPUs.
    pub fn blocker(&self, now: i64) -> Option<&'static str> {
        match self.eligible_at {
            _ if !self.dependency.is_empty() => Some("the jobs that it depends on"),
            Some(time) if time.timestamp() > now && !self.is_pinned() => Some("its begin time"),
            _ => None,
        }
    }
}

fn state(text: &str) -> State {
    match text {
        "PENDING" | "REQUEUED" | "REQUEUE_HOLD" | "REQUEUE_FED" | "RESV_DEL_HOLD"
        | "SPECIAL_EXIT" | "EXPEDITING" => State::Pending,
        "COMPLETING" | "STAGE_OUT" => State::Completing,
        "COMPLETED" | "FAILED" => State::Exited,
        "CANCELLED" | "TIMEOUT" | "NODE_FAIL" | "PREEMPTED" | "BOOT_FAIL" | "DEADLINE"
        | "OUT_OF_MEMORY" | "REVOKED" | "LAUNCH_FAILED" => State::Killed,
        // A state that is new here had better keep its GPUs.
        _ => State::Running,
    }
}
