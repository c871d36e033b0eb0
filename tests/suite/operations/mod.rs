//! Running the service: its settings, backups, what it tells of itself, and hostile clients.

mod backup;
mod observing;
mod pressure;
mod settings;
