//! What is too large to hold in memory, and so is sent while it is read.

pub mod hours;
pub mod organisation;
mod outlet;
mod parquet;
