//! What the programs share: the client's side of the API, its flags, and their manuals.

mod clusters;
mod connection;
mod flags;
mod history;
pub mod manual;
mod scheduling;
mod sharing;
mod transport;
mod trust;

pub use connection::{Connection, checked_token, is_loopback, read_text, server_url};
pub use flags::ConnectionFlags;
pub use transport::{Client, Error};
pub use trust::{Trust, install_crypto};
