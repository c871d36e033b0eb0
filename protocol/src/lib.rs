//! What agents and clients send and the server accepts: the wire types, their limits, the metric
//! catalogue and how readings become samples. Nothing here does I/O.

mod batch;
mod catalogue;
mod cause;
pub mod checks;
pub mod clusters;
pub mod dcgm;
pub mod enrolment;
pub mod gpu;
pub mod history;
pub mod limits;
mod readings;
pub mod scheduling;
pub mod sharing;
pub mod slurm;

pub use batch::{
    Batch, Device, DeviceSample, Holder, Host, Receipt, Sample, Slice, Tags, Unread, Wiring,
    Workload, Xid,
};
pub use catalogue::{Aggregation, Metric, Scope, Spec};
pub use cause::{Cause, Problem};
pub use readings::Readings;
