//! The settings pages.

mod carbon;
mod hosts;
mod notifications;
mod prices;
mod teams;
mod tokens;

use axum::Router;
use axum::response::Redirect;
use axum::routing::{get, post};
use chrono::{DateTime, NaiveDate, NaiveTime, Utc};

use super::fields::number;
use crate::app::App;
use crate::error::{Error, Result};

/// Each one's label and address.
pub const TABS: [(&str, &str); 6] = [
    ("Prices", prices::PATH),
    ("Teams", teams::PATH),
    ("Hosts", hosts::PATH),
    ("Carbon", carbon::PATH),
    ("Notifications", notifications::PATH),
    ("Tokens", tokens::PATH),
];

pub fn router() -> Router<App> {
    Router::new()
        .route("/settings", get(|| async { Redirect::to(prices::PATH) }))
        .route(prices::PATH, get(prices::show).post(prices::create))
        .route("/settings/prices/delete", post(prices::delete))
        .route(teams::PATH, get(teams::show).post(teams::submit))
        .route("/settings/teams/delete", post(teams::delete))
        .route(hosts::PATH, get(hosts::show).post(hosts::change))
        .route(carbon::PATH, get(carbon::show).post(carbon::set))
        .route("/settings/carbon/delete", post(carbon::delete))
        .route(notifications::PATH, get(notifications::show).post(notifications::create))
        .route("/settings/notifications/test", post(notifications::test))
        .route("/settings/notifications/delete", post(notifications::delete))
        .route(tokens::PATH, get(tokens::show).post(tokens::create))
        .route("/settings/tokens/revoke", post(tokens::revoke))
}

/// The start of a day in UTC, from a date field that may be empty.
fn optional_date(text: &str) -> Result<Option<DateTime<Utc>>> {
    let date = (!text.is_empty()).then(|| text.parse::<NaiveDate>()).transpose();
    let date = date.map_err(|_| Error::Invalid("from: is not a date such as 2026-12-01".into()))?;
    Ok(date.map(|date| date.and_time(NaiveTime::MIN).and_utc()))
}
