//! What agents and clients send and the server accepts: the wire types, their limits and the metric
//! catalogue. Nothing here does I/O.

mod batch;
mod catalogue;
pub mod limits;
mod readings;
pub mod scheduling;

pub use batch::{
    Batch, Device, DeviceSample, Holder, Host, Problem, Receipt, Sample, Slice, Tags, Workload, Xid,
};
pub use catalogue::{Aggregation, Metric, Scope, Spec};
pub use readings::Readings;
