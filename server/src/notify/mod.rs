//! Telling people. A pass [`announce`]s news into the [`outbox`], and the [`Courier`] empties that.

mod announce;
mod bodies;
mod courier;
pub mod destinations;
mod digest;
mod guard;
mod notice;
pub mod outbox;
mod wording;

pub use self::announce::announce;
pub use self::courier::{Courier, Delivery, Mail};
pub use self::digest::send_digests;
pub use self::notice::Notice;
