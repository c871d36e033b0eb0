//! To the identity provider and back. What must match on the return waits in a cookie, so any replica
//! can finish what another began.

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Redirect};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use chrono::TimeDelta;

use crate::accounts::groups;
use crate::accounts::oidc::{Pending, Provider};
use crate::accounts::sign_ins::Proof;
use crate::app::App;
use crate::error::{Error, Result};
use crate::web::fields::Fields;
use crate::web::link::local_path;
use crate::web::page::{PageResult, Submitted};
use crate::web::session::{self, Browser};

pub const PATH: &str = "/sign-in/sso";
pub const CALLBACK_PATH: &str = "/sign-in/callback";

const COOKIE: &str = "gpuherd-sso";
const PATIENCE: TimeDelta = TimeDelta::minutes(15);
/// So that the cookie stays under the 4 KiB that browsers keep.
const LONGEST_NEXT: usize = 2_000;

fn provider(app: &App) -> Result<&Provider> {
    app.identity_provider
        .as_ref()
        .ok_or_else(|| Error::NotFound("this server has no single sign-on".into()))
}

pub async fn begin(
    State(app): State<App>,
    headers: HeaderMap,
    Submitted(asked): Submitted<Fields>,
) -> PageResult {
    let (url, pending) = provider(&app)?.begin(app.site.url(&headers) + CALLBACK_PATH).await?;
    let next =
        Some(asked.get("next")).filter(|next| next.len() <= LONGEST_NEXT).unwrap_or_default();
    let kept = BASE64_URL_SAFE_NO_PAD.encode(serde_json::json!([pending, next]).to_string());
    Ok((session::set_cookie(&app, COOKIE, kept, PATIENCE), Redirect::to(&url)).into_response())
}

pub async fn finish(
    State(app): State<App>,
    browser: Browser,
    headers: HeaderMap,
    Submitted(reply): Submitted<Fields>,
) -> PageResult {
    let provider = provider(&app)?;
    if let Some(code) = reply.optional("error") {
        // Only what looks like a code, since anybody can make such a link.
        let code = String::from_iter(
            code.chars().take_while(|&c| c.is_ascii_lowercase() || c == '_').take(40),
        );
        return Err(Error::Forbidden(format!(
            "the identity provider did not sign you in ({code})"
        ))
        .into());
    }
    let kept =
        BASE64_URL_SAFE_NO_PAD.decode(session::cookie(&app, &headers, COOKIE)).unwrap_or_default();
    let (pending, next) = serde_json::from_slice::<(Pending, String)>(&kept).ok().unzip();
    let identity = provider.finish(pending, reply.get("state"), reply.get("code")).await?;
    let signed_in = browser.person(&app).await?.and_then(|person| person.user_id());
    let user = groups::admit(&app.store.pool, &identity, signed_in, app.store.clock.now()).await?;
    let next = next.unwrap_or_default();
    let entered = browser.sign_in(&app, Proof::Provider { user }, None, local_path(&next)).await?;
    Ok((session::set_cookie(&app, COOKIE, String::new(), TimeDelta::zero()), entered)
        .into_response())
}
