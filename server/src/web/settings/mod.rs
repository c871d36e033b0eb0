//! The settings pages.

mod account;
mod audit;
mod carbon;
mod costs;
mod groups;
mod hosts;
mod import;
mod members;
mod notifications;
mod organisation;
mod prices;
mod status;
mod teams;
mod tokens;

use axum::Router;
use axum::response::Redirect;
use axum::routing::{get, post};

use super::fields::{Fields, number};
use crate::accounts::Role;
use crate::accounts::members::Standing;
use crate::accounts::sign_ins::Viewer;
use crate::app::App;
use crate::error::Result;
use crate::parameters::not_one_of;

/// A page's label and address.
type Entry = (&'static str, &'static str);

/// The pages that the viewer may open, under their headings.
pub fn menu(viewer: &Viewer) -> Vec<(&'static str, Vec<Entry>)> {
    let (tokens, account) = (("Tokens", tokens::PATH), ("Account", account::PATH));
    if !viewer.is_admin() {
        return vec![("You", vec![account, tokens])];
    }
    let fleet = vec![
        ("Prices", prices::PATH),
        ("Costs", costs::PATH),
        ("Teams", teams::PATH),
        ("Hosts", hosts::PATH),
        ("Carbon", carbon::PATH),
        ("Import", import::PATH),
        ("Notifications", notifications::PATH),
    ];
    let access = vec![
        ("Members", members::PATH),
        ("Groups", groups::PATH),
        tokens,
        ("Audit log", audit::PATH),
    ];
    let service = vec![("Organisation", organisation::PATH), ("Status", status::PATH)];
    vec![("Fleet", fleet), ("Access", access), ("Service", service), ("You", vec![account])]
}

async fn first_page(viewer: Viewer) -> Redirect {
    Redirect::to(if viewer.is_admin() { prices::PATH } else { account::PATH })
}

/// From a form's `role` and `teams`.
fn standing(form: &Fields) -> Result<Standing> {
    let role = Role::ALL.into_iter().find(|role| role.name() == form.get("role"));
    Ok(Standing {
        role: role.ok_or_else(|| not_one_of("role", "viewer, member or admin"))?,
        teams: form.list("teams"),
    })
}

pub fn router() -> Router<App> {
    Router::new()
        .route("/settings", get(first_page))
        .route(prices::PATH, get(prices::show).post(prices::create))
        .route("/settings/prices/delete", post(prices::delete))
        .route("/settings/commitments", post(prices::commit))
        .route("/settings/commitments/delete", post(prices::delete_commitment))
        .route(costs::PATH, get(costs::show).post(costs::save))
        .route(import::PATH, get(import::show).post(import::submit))
        .route("/settings/import/delete", post(import::delete_trace))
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
        .route(members::PATH, get(members::show).post(members::invite))
        .route("/settings/members/change", post(members::change))
        .route("/settings/members/remove", post(members::remove))
        .route("/settings/members/withdraw", post(members::withdraw))
        .route(groups::PATH, get(groups::show).post(groups::set))
        .route("/settings/groups/delete", post(groups::delete))
        .route(audit::PATH, get(audit::show))
        .route(organisation::PATH, get(organisation::show).post(organisation::save))
        .route("/settings/organisation/export", post(organisation::export))
        .route("/settings/organisation/delete", post(organisation::delete))
        .route(status::PATH, get(status::show))
        .route(account::PATH, get(account::show).post(account::change_password))
        .route("/settings/account/end", post(account::end_sign_ins))
        .route("/switch", post(account::switch))
}
