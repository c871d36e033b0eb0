//! Who may do what: organisations, their members, browser sign-ins and API tokens.

mod access;
pub mod attempts;
pub mod audit;
pub mod deletion;
pub mod enrolment;
pub mod groups;
pub mod invitations;
pub mod limits;
pub mod members;
pub mod oidc;
pub mod organisations;
mod passwords;
pub mod preferences;
pub mod rates;
mod recheck;
pub(crate) mod secret;
pub mod setup;
pub mod sign_ins;
pub mod tokens;
pub mod users;

pub use self::access::{Access, Audience, OrganisationId, Permission, Role, Teams};
