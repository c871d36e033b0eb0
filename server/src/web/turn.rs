//! A page's turn among its organisation's queries.

use std::sync::{Arc, OnceLock};

use axum::http::Extensions;

use crate::accounts::organisations::Organisation;
use crate::error::Result;
use crate::gate::Turn;

/// Whoever puts one among a request's extensions holds the turn, once it is taken.
pub type Kept = Arc<OnceLock<Turn>>;

/// Waits for it, if the request is known to be an organisation's.
pub async fn take(extensions: &Extensions) -> Result<()> {
    if let (Some(kept), Some(home)) = (extensions.get::<Kept>(), extensions.get::<Organisation>()) {
        _ = kept.set(home.limits.await_turn(home.id).await?);
    }
    Ok(())
}
