//! The client's side of the API, for the agent, the connectors and the command line.

mod clusters;
mod connection;
mod flags;
mod history;
mod scheduling;
mod sharing;
mod trust;

pub use connection::{Connection, checked_token, is_loopback, read_text, server_url};
pub use flags::ConnectionFlags;
pub use scheduling::{Client, Error};
pub use trust::{Trust, install_crypto};
