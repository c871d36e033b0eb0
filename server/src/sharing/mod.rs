//! What is known of workloads as neighbours, and the advice that follows. The model itself is in
//! `gpuherd_scheduler::sharing`.

pub mod advice;
mod alone;
mod name;
pub mod pairings;
pub mod pressure;
pub mod profiles;
pub mod proposals;
pub mod question;
pub mod review;
pub mod runs;
pub mod sources;
pub mod uploads;

use gpuherd_scheduler::Knowledge;
use sqlx::PgConnection;

pub use self::name::{may_change, profile_name};
use crate::accounts::OrganisationId;
use crate::error::Result;

pub const MOST_BUDGET_PERCENT: u32 = 1_000;
/// Where none is given.
pub const BUDGET_PERCENT: f64 = 20.0;

/// Of the workloads with these names, on every model.
pub async fn knowledge(
    db: &mut PgConnection,
    organisation: OrganisationId,
    names: &[String],
) -> Result<Knowledge> {
    let mut all = Knowledge::default();
    for own in profiles::named(&mut *db, organisation, names).await? {
        all.profiles.entry(own.name).or_default().insert(own.model, own.sources.profile());
    }
    for seen in pairings::of(db, organisation, names).await? {
        all.remember(&seen.name, seen.pairing());
    }
    Ok(all)
}
