//! Where a warning's link leads. Its secret stands in for a sign-in, and opening it changes nothing,
//! since mail scanners open every link.

use askama::Template;
use axum::extract::State;
use serde::Deserialize;

use crate::accounts::Access;
use crate::app::App;
use crate::error::Error;
use crate::parameters::storable;
use crate::policies;
use crate::policies::actions::{self, Action};
use crate::web::format;
use crate::web::page::{PageResult, render};
use crate::web::session::Anonymous;

#[derive(Template)]
#[template(path = "recommendations/extend.html")]
struct ExtendPage {
    key: String,
    warning: Action,
    extension: Option<Action>,
}

#[derive(Deserialize)]
pub struct KeyForm {
    key: String,
}

pub async fn show(
    State(app): State<App>,
    Anonymous(KeyForm { key }, _turn): Anonymous<KeyForm>,
) -> PageResult {
    let (_, warning) = actions::with_secret(&app.store.pool, &storable(&key)).await?;
    render(&ExtendPage { key, warning, extension: None })
}

pub async fn submit(
    State(app): State<App>,
    Anonymous(KeyForm { key }, _turn): Anonymous<KeyForm>,
) -> PageResult {
    let (organisation, warning) = actions::with_secret(&app.store.pool, &storable(&key)).await?;
    let extension = match warning.allocation().filter(|_| warning.is_in_force()) {
        Some(allocation) => {
            match policies::extend(app.services(), organisation, allocation).await {
                Err(Error::Conflict(_)) => None,
                extended => Some(extended?),
            }
        }
        None => None,
    };
    if let Some(extension) = &extension {
        app.audit(
            &Access::outside(organisation, "a warning's link"),
            "allocation.extend",
            extension,
        )
        .await;
    }
    let warning = actions::get(&app.store.pool, organisation, warning.id).await?;
    render(&ExtendPage { key, warning, extension })
}
