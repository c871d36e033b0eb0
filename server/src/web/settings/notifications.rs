use askama::Template;
use axum::extract::{RawQuery, State};
use axum::response::{IntoResponse, Redirect};

use crate::accounts::sign_ins::Viewer;
use crate::app::App;
use crate::error::Result;
use crate::findings::Severity;
use crate::notify::destinations::{self, Destination, DestinationKind, NewDestination};
use crate::notify::outbox::{self, Message, MessageList};
use crate::parameters::{Parameters, not_one_of};
use crate::web::fields::Fields;
use crate::web::format;
use crate::web::page::{PageResult, RowForm, Submitted, render, render_refusal};
use crate::web::session::Admin;

pub const PATH: &str = "/settings/notifications";

#[derive(Template)]
#[template(path = "settings/notifications.html")]
struct NotificationsPage {
    viewer: Viewer,
    can_mail: bool,
    destinations: Vec<Destination>,
    failing: Vec<(i64, String, String)>,
    log: MessageList,
    form: Fields,
    /// Of a webhook that was just made.
    secret: Option<String>,
    tested: Option<Message>,
    refusal: Option<String>,
}

async fn page(app: &App, viewer: Viewer, before: Option<i64>) -> Result<NotificationsPage> {
    let (store, organisation) = (&app.store, viewer.organisation);
    Ok(NotificationsPage {
        can_mail: app.courier.can_mail(),
        destinations: destinations::list(store, organisation).await?,
        failing: outbox::failing(&store.pool, organisation).await?,
        log: outbox::log(&store.pool, organisation, None, before, 50).await?,
        form: Fields::default(),
        secret: None,
        tested: None,
        refusal: None,
        viewer,
    })
}

pub async fn show(
    State(app): State<App>,
    Admin(viewer): Admin,
    RawQuery(query): RawQuery,
) -> PageResult {
    render(&page(&app, viewer, Parameters::parse(query.as_deref()).number("cursor")?).await?)
}

pub async fn create(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(form): Submitted<Fields>,
) -> PageResult {
    let created = async {
        let made = app
            .courier
            .add_destination(&app.store, viewer.organisation, destination(&form)?)
            .await?;
        app.audit(&viewer, "destination.create", &made).await;
        Ok(made)
    }
    .await;
    let page = page(&app, viewer, None).await?;
    match created.map(|made| made.secret) {
        Ok(None) => Ok(Redirect::to(PATH).into_response()),
        Ok(secret) => render(&NotificationsPage { secret, ..page }),
        Err(error) => {
            render_refusal(error, |why| NotificationsPage { form, refusal: Some(why), ..page })
        }
    }
}

/// The form has one field for where it goes, whatever the kind.
fn destination(form: &Fields) -> Result<NewDestination> {
    let kind = DestinationKind::ALL.into_iter().find(|own| own.name() == form.get("kind"));
    let kind = kind.ok_or_else(|| not_one_of("kind", "one from the list"))?;
    Ok(NewDestination {
        name: form.get("name").into(),
        url: form.optional("to").filter(|_| !kind.is_mail()),
        addresses: if kind == DestinationKind::Email { form.list("to") } else { Vec::new() },
        domain: form.optional("to").filter(|_| kind == DestinationKind::Owner),
        teams: form.list("teams"),
        least_severity: Severity::ALL
            .into_iter()
            .find(|own| own.name() == form.get("severity"))
            .unwrap_or_default(),
        tags: form.tags("tags")?,
        digest: form.get("digest") == "yes",
        kind,
    })
}

pub async fn test(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(row): Submitted<RowForm>,
) -> PageResult {
    let tested = Some(app.courier.test(&app.store, viewer.organisation, row.id).await?);
    render(&NotificationsPage { tested, ..page(&app, viewer, None).await? })
}

pub async fn delete(
    State(app): State<App>,
    Admin(viewer): Admin,
    Submitted(row): Submitted<RowForm>,
) -> PageResult {
    destinations::delete(&app.store, viewer.organisation, row.id).await?;
    row.done(&app, &viewer, "destination.delete", PATH).await
}

fn label(kind: &DestinationKind) -> &'static str {
    match kind {
        DestinationKind::Slack => "Slack",
        DestinationKind::Webhook => "Signed webhook",
        DestinationKind::Alertmanager => "Alertmanager",
        DestinationKind::Email => "Email",
        DestinationKind::Owner => "Email to each workload's user",
    }
}

impl NotificationsPage {
    fn name_of(&self, message: &Message) -> &str {
        self.destinations
            .iter()
            .find(|own| own.id == message.destination)
            .map_or("", |own| &own.settings.name)
    }

    fn is_failing(&self, destination: &Destination) -> bool {
        self.failing.iter().any(|own| own.0 == destination.id)
    }
}
