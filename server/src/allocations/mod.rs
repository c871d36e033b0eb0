//! The scheduler as a service. Every request joins its organisation's [`desk`], whose [`executor`]
//! applies a batch of them to the [`state`], runs the planner and commits the lot in one transaction.

pub mod bookings;
mod commands;
pub mod demand;
mod desk;
mod drains;
mod dry_run;
pub mod events;
pub mod executor;
mod knowledge;
mod known;
mod layout;
pub mod loans;
pub mod nodes;
mod orders;
mod pressure;
mod reconcile;
mod record;
mod request;
pub mod retention;
mod service;
mod speed;
mod state;
mod teams;
mod terms;
mod throughput;
pub mod timeline;
mod views;
mod wakes;

pub use self::dry_run::DryRun;
pub use self::orders::Answer;
pub use self::pressure::{Pressure, Waiting};
pub use self::record::{Listing, submissions};
pub use self::request::{parse as parse_request, workload_id};
pub use self::service::{LONGEST_WAIT_SECONDS, Scheduler};
pub use self::state::State;
pub use self::teams::Misfit;
pub use self::terms::{Cordon, NewCordon, SettingsChange, TeamTerms, Terms};
