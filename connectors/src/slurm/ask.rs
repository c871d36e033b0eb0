//! What a pending job needs, in gpuherd's terms.

use gpuherd_protocol::clusters::Ask;
use gpuherd_protocol::scheduling::{Class, Reason, Strength, Topology};

use super::job::{Job, Spread};
use super::node::Node;
use super::settings::Settings;

/// All that says which nodes a job may use.
#[derive(Clone, Hash)]
pub struct Constraints<'a> {
    partitions: Vec<&'a String>,
    features: &'a str,
    gpu_kind: Option<&'a str>,
    only: &'a [String],
    never: &'a [String],
    /// A job that takes whole nodes must be booked for all of their GPUs.
    pub exact_gpus: Option<u32>,
}

impl<'a> Constraints<'a> {
    pub fn of(job: &'a Job, never: &'a [String], settings: &Settings) -> Self {
        let is_managed = settings.manages_one_of(&job.partitions);
        Self {
            partitions: job
                .partitions
                .iter()
                .filter(|name| !is_managed || settings.manage.contains(name))
                .collect(),
            features: &job.features,
            gpu_kind: job.gpu_kind.as_deref(),
            only: if job.is_pinned() { &[] } else { &job.required_nodes },
            never,
            exact_gpus: None,
        }
    }

    pub fn allow(&self, node: &Node) -> bool {
        let has_one =
            |names: &str| names.split('|').any(|name| node.features.iter().any(|own| own == name));
        self.partitions.iter().any(|name| node.partitions.contains(name))
            && self
                .gpu_kind
                .is_none_or(|kind| node.gpus.iter().any(|own| own.kind.as_deref() == Some(kind)))
            && (self.only.is_empty() || self.only.contains(&node.name))
            && !self.never.contains(&node.name)
            && self.exact_gpus.is_none_or(|gpus| gpus == node.gpu_count())
            && self.features.split(['&', ',']).filter(|names| !names.is_empty()).all(has_one)
    }
}

/// On some of these nodes. The group is left to the caller.
pub fn ask(
    job: &Job,
    nodes: &[&Node],
    books_memory: bool,
    settings: &Settings,
) -> Result<Ask, Reason> {
    check_supported(job)?;
    let largest = nodes.iter().map(|node| node.gpu_count()).max();
    let largest = largest.ok_or_else(|| {
        Reason::new("impossible", "No node has its partition, features and type of GPU.")
    })?;
    let (count, mut gpus) = match job.spread {
        // Slurm may put all but one step for each other node on any of them, so that is what each must have.
        Spread::Freely(step) => {
            let most = (largest / step * step).max(step);
            let count = job.node_count.max(job.gpus.div_ceil(most));
            (count, job.gpus.saturating_sub((count - 1).saturating_mul(step)).clamp(step, most))
        }
        _ => (job.node_count, job.gpus.div_ceil(job.node_count)),
    };
    if job.is_exclusive {
        gpus = nodes
            .iter()
            .map(|node| node.gpu_count())
            .filter(|&own| own >= gpus)
            .min()
            .unwrap_or(gpus);
    }
    Ok(Ask {
        class: class(job, settings),
        priority: 0,
        nodes: count,
        gpus_per_node: gpus,
        milli_cpus_per_node: u64::from(job.cpus.div_ceil(count)) * 1_000,
        // The total is for the least number of nodes.
        memory_bytes_per_node: if books_memory {
            job.memory_bytes / u64::from(job.node_count)
        } else {
            0
        },
        group: String::new(),
        topology: (count > 1)
            .then(|| Topology { rack: Some(Strength::Preferred), ..Topology::default() }),
        grace_seconds: None,
    })
}

fn check_supported(job: &Job) -> Result<(), Reason> {
    let named = if job.is_pinned() { 0 } else { job.required_nodes.len() as u32 };
    let what = match job.spread {
        _ if job.is_heterogeneous => "a heterogeneous job; submit its parts by themselves",
        Spread::Unknown => {
            "GPUs by socket or of several types; use --gpus-per-node or --gpus, with one type"
        }
        _ if job.features.contains(['[', '(', '*'])
            || job.features.contains('|') && job.features.contains('&') =>
        {
            "such a --constraint; join features with & or with |"
        }
        _ if (1..job.node_count).contains(&named) => {
            "a --nodelist with only some of its nodes; name all or none"
        }
        _ => return Ok(()),
    };
    Err(Reason::new("unsupported", format!("gpuherd cannot place {what}.")))
}

/// What cannot be requeued never borrows.
fn class(job: &Job, settings: &Settings) -> Class {
    if !job.can_requeue || settings.reserved_qos.contains(&job.qos) {
        Class::Reserved
    } else if settings.elastic_qos.contains(&job.qos) {
        Class::Elastic
    } else {
        Class::Auto
    }
}
