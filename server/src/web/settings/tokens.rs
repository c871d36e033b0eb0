use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect};

use crate::accounts::sign_ins::Viewer;
use crate::accounts::tokens::{self, IssuedToken, Kind, NewToken, Token};
use crate::app::App;
use crate::web::format;
use crate::web::page::{PageResult, RowForm, Submitted, render, render_refusal};

pub const PATH: &str = "/settings/tokens";

#[derive(Template)]
#[template(path = "settings/tokens.html")]
struct TokensPage {
    viewer: Viewer,
    tokens: Vec<Token>,
    issued: Option<IssuedToken>,
    refusal: Option<String>,
}

pub async fn show(State(app): State<App>, viewer: Viewer) -> PageResult {
    let tokens = tokens::list(&app.store.pool, viewer.organisation).await?;
    render(&TokensPage { viewer, tokens, issued: None, refusal: None })
}

pub async fn create(
    State(app): State<App>,
    viewer: Viewer,
    Submitted(new): Submitted<NewToken>,
) -> PageResult {
    let pool = &app.store.pool;
    let new = NewToken { team: new.team.filter(|team| !team.is_empty()), ..new };
    let created = tokens::create(pool, viewer.organisation, new, app.store.clock.now()).await;
    let tokens = tokens::list(pool, viewer.organisation).await?;
    let page = TokensPage { viewer, tokens, issued: None, refusal: None };
    match created {
        Ok(issued) => render(&TokensPage { issued: Some(issued), ..page }),
        Err(error) => render_refusal(error, |why| TokensPage { refusal: Some(why), ..page }),
    }
}

pub async fn revoke(
    State(app): State<App>,
    viewer: Viewer,
    Submitted(row): Submitted<RowForm>,
) -> PageResult {
    tokens::revoke(&app.store.pool, viewer.organisation, row.id).await?;
    Ok(Redirect::to(PATH).into_response())
}
