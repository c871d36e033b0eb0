//! The client's side of the API, for the agent and the command line.

mod connection;
mod history;
mod scheduling;
mod trust;

pub use connection::{Connection, checked_token, is_loopback, read_text, server_url};
pub use scheduling::{Client, Error};
pub use trust::Trust;
