//! What is known of a workload's effect on its neighbours, for the server, the model and the probe.

use serde::{Deserialize, Serialize};

/// Something that workloads on one GPU compete for, and that a stressor can load.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = SharedResource))]
#[serde(rename_all = "snake_case")]
pub enum Resource {
    BlockScheduler,
    WarpScheduler,
    Fp32Pipeline,
    Fp64Pipeline,
    TensorPipeline,
    L1Cache,
    SharedMemory,
    L2Cache,
    MemoryBandwidth,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = SharingMode))]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Processes take turns. A GPU does this unless it is set up otherwise.
    #[default]
    TimeSlice,
    /// Processes' kernels run at once, under NVIDIA's Multi-Process Service.
    Mps,
    /// Each has a slice of the hardware to itself.
    Mig,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = SharingVerdict))]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The whole range is within the budget.
    LikelySafe,
    MeasureFirst,
    /// The estimate is over the budget, or memory does not fit.
    DoNotShare,
}

/// What an estimate rests on, from weakest to strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = SharingEvidence))]
#[serde(rename_all = "snake_case")]
pub enum Evidence {
    /// Some activity is not known, and is taken to be 100%.
    NotMeasured,
    Counters,
    Probes,
    /// These very workloads have run together.
    Observed,
}

/// What `gpuherd-probe run` measured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Probe {
    /// `mps` only if both processes were seen attached to the daemon. Never `mig`.
    pub mode: Mode,
    /// At most one for each resource.
    pub curves: Vec<Curve>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = ProbeCurve))]
pub struct Curve {
    pub resource: Resource,
    /// By rising intensity, from 1 to 16 of them.
    pub points: Vec<Point>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = ProbePoint))]
pub struct Point {
    /// Of the stressor's strongest setting: above 0, and up to 100.
    pub intensity_percent: f64,
    /// The workload's time, or its median latency, over the same alone. From 0.01 to 1000.
    pub slowdown: f64,
    /// The same for the 90th percentile, if it printed latencies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p90_slowdown: Option<f64>,
    /// The stressor's own, beside the workload.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stressor_slowdown: Option<f64>,
}

/// The body of `PUT /api/v1/sharing/profiles/probe`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ProbeUpload {
    /// Its name, as on the workload's page, such as `vision/train`.
    pub profile: String,
    /// The GPU's, as the driver names it.
    pub model: String,
    #[serde(flatten)]
    pub probe: Probe,
}

impl Resource {
    pub const ALL: [Self; 9] = [
        Self::BlockScheduler,
        Self::WarpScheduler,
        Self::Fp32Pipeline,
        Self::Fp64Pipeline,
        Self::TensorPipeline,
        Self::L1Cache,
        Self::SharedMemory,
        Self::L2Cache,
        Self::MemoryBandwidth,
    ];

    pub fn name(self) -> &'static str {
        self.names().0
    }

    /// As it stands inside a sentence.
    pub fn label(self) -> &'static str {
        self.names().1
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::BlockScheduler => ("block_scheduler", "block scheduler"),
            Self::WarpScheduler => ("warp_scheduler", "warp scheduler"),
            Self::Fp32Pipeline => ("fp32_pipeline", "FP32 pipeline"),
            Self::Fp64Pipeline => ("fp64_pipeline", "FP64 pipeline"),
            Self::TensorPipeline => ("tensor_pipeline", "tensor pipeline"),
            Self::L1Cache => ("l1_cache", "L1 cache"),
            Self::SharedMemory => ("shared_memory", "shared memory"),
            Self::L2Cache => ("l2_cache", "L2 cache"),
            Self::MemoryBandwidth => ("memory_bandwidth", "memory bandwidth"),
        }
    }
}

impl Mode {
    pub const ALL: [Self; 3] = [Self::TimeSlice, Self::Mps, Self::Mig];

    pub fn name(self) -> &'static str {
        match self {
            Self::TimeSlice => "time_slice",
            Self::Mps => "mps",
            Self::Mig => "mig",
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::TimeSlice => "time-slicing",
            Self::Mps => "MPS",
            Self::Mig => "MIG",
        }
    }
}
