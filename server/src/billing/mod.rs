//! Who spent what. `charge` shares a month's usage out into a `ledger` of whole cents, `closing` keeps
//! ledgers and follows their corrections, and a `statement` is what people and exports read.

mod basis;
mod charge;
pub mod closed;
pub mod closing;
pub mod export;
mod focus;
mod ledger;
pub mod outlook;
mod revision;
mod statement;
mod view;

pub use self::closed::Closed;
pub use self::ledger::{LineId, LineKind};
pub use self::statement::{Statement, StatementQuery};
pub use self::view::{Adjustment, Charges, Day, Line, Per, StatementPage};
