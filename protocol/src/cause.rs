//! What can be wrong with an installation, declared once for the agent, its doctor and the pages.

use serde::{Deserialize, Serialize};

use crate::limits;

/// Something that keeps the agent from seeing all of its host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = HostProblem))]
pub struct Problem {
    /// For programs, such as `no_driver`.
    pub code: String,
    /// For people: the cause and the fix.
    pub message: String,
}

macro_rules! causes {
    ($($variant:ident $code:literal $title:literal;)+) => {
        /// The gravest first.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Cause { $(#[doc = $title] $variant,)+ }

        impl Cause {
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            pub fn code(self) -> &'static str {
                match self { $(Self::$variant => $code,)+ }
            }

            pub fn title(self) -> &'static str {
                match self { $(Self::$variant => $title,)+ }
            }
        }
    };
}

causes! {
    GpuLost "gpu_lost" "A GPU is lost";
    DriverHung "driver_hung" "The driver does not answer";
    NoDriver "no_driver" "The driver cannot be used";
    NoGpus "no_gpus" "The driver shows no GPU";
    GpuUnreadable "gpu_unreadable" "A GPU cannot be read";
    Paused "paused" "The agent is paused";
    DiskFailing "disk_failing" "The agent cannot write to its disk";
    SpoolFull "spool_full" "The spool is dropping samples";
    SpoolDamaged "spool_damaged" "Samples were set aside";
    ClockSkew "clock_skew" "The clock is wrong";
    ProcessesHidden "processes_hidden" "Processes are hidden from the agent";
    KubeletFailing "kubelet_failing" "The kubelet does not say which pods hold GPUs";
    SlurmFailing "slurm_failing" "Slurm does not say which jobs hold GPUs";
    SlurmUncontained "slurm_uncontained" "Slurm jobs can be without a cgroup";
    UnmatchedBooking "unmatched_booking" "A booking matches no GPU";
    AttributionOff "attribution_off" "Attribution is switched off";
    KubeApiFailing "kube_api_failing" "Pods have no labels or owners";
    ContainersUnnamed "containers_unnamed" "Containers have no names";
    DcgmFailing "dcgm_failing" "dcgm-exporter cannot be read";
    KernelLogUnreadable "kernel_log_unreadable" "The kernel log cannot be read";
    MissingSymbol "missing_symbol" "The driver lacks a function";
    OldDriver "old_driver" "The driver is old";
    OldAgent "old_agent" "The agent is older than the server";
    MissingTags "missing_tags" "Tags are missing";
}

impl Cause {
    pub fn from_code(code: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|cause| cause.code() == code)
    }

    /// Whether GPU time goes unreported, or is about to. The rest cost only detail.
    pub fn loses_readings(self) -> bool {
        self <= Self::SpoolFull
    }

    pub fn problem(self, message: impl Into<String>) -> Problem {
        Problem { code: self.code().to_owned(), message: limits::fitted(&message.into()) }
    }
}
