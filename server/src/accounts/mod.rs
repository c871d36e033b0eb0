//! Who may do what: organisations, their admins, browser sign-ins and API tokens.

pub mod organisations;
mod passwords;
pub mod preferences;
pub(crate) mod secret;
pub mod setup;
pub mod sign_ins;
pub mod tokens;

pub use self::organisations::OrganisationId;
