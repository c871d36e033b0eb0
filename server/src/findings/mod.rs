//! Recommendations. A pass feeds history to the [`rules`], then reconciles what fires with the
//! findings that are stored. It keeps nothing in memory between passes, so any replica can run one.

mod case;
mod describe;
pub mod evidence;
mod finding;
mod history;
mod hold;
pub mod list;
pub mod mutes;
mod pass;
pub mod preview;
mod reconcile;
mod record;
mod roster;
mod rule;
pub mod rules;
mod seen;
pub mod tuning;
mod watch;

pub use self::case::{Member, Subject, Words};
pub use self::finding::{Finding, FindingChange, Owner, Resolution, Standing};
pub use self::pass::{Circumstances, hurry, judge};
pub use self::reconcile::Outcome;
pub use self::record::Record;
pub use self::roster::{Gpu, Roster};
pub use self::rule::{Failures, Fault, Kind, Rule, Severity};
