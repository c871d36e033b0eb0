//! Starts the parts in order, runs them, and stops them cleanly.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::{HeaderValue, header};
use axum::middleware::from_fn_with_state;
use axum::{Extension, Router};
use axum_server::tls_rustls::RustlsConfig;
use chrono::TimeDelta;
use sqlx::postgres::PgConnectOptions;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tower_http::compression::{CompressionLayer, CompressionLevel};
use tower_http::set_header::SetResponseHeaderLayer;
use tracing::info;

use crate::accounts::sign_ins::{self, Origin, Proof};
use crate::accounts::{deletion, oidc, organisations, secret, setup};
use crate::allocations::{self, Scheduler};
use crate::app::{App, Shared, Site};
use crate::clock::Clock;
use crate::connections::{self, Handle};
use crate::database::{self, Location};
use crate::gather::Gather;
use crate::notify::{Courier, Delivery};
use crate::telemetry::{Retention, Store, compaction, rebuild, retention};
use crate::tls::{self, Certificates};
use crate::{api, aside, demo, requests, web, what_if};

/// For requests that are under way. Those that only wait for news are cut off, and their clients ask again.
const FINISHING: Duration = Duration::from_secs(5);

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub struct Settings {
    pub demo: bool,
    pub listen: SocketAddr,
    pub data_dir: PathBuf,
    pub database: Location,
    pub standby: Option<PgConnectOptions>,
    pub bootstrap_token: Option<String>,
    pub metrics_token: Option<String>,
    pub public_url: Option<String>,
    pub(crate) tls: Option<tls::Source>,
    pub behind_proxy: bool,
    pub open_sign_up: bool,
    pub oidc: Option<oidc::Settings>,
    pub retention: Retention,
    pub delivery: Delivery,
    /// After a signal it is not ready, but serves on for this long, so that load balancers can turn away.
    pub drain: Duration,
}

/// Returns after SIGTERM or SIGINT, with its own Postgres stopped.
pub async fn run(settings: Settings) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let listener = connections::listen(settings.listen).with_context(|| {
        format!("cannot listen on {}; choose another --listen", settings.listen)
    })?;
    let postgres = settings.database.start().await?;

    let (handle, is_stopping) = (Handle::new(), Arc::new(AtomicBool::new(false)));
    let stop = async {
        tokio::select! { _ = terminate.recv() => (), _ = interrupt.recv() => () }
        info!("stopping");
        is_stopping.store(true, Ordering::Relaxed);
        tokio::time::sleep(settings.drain).await;
        handle.graceful_shutdown(None);
        tokio::time::sleep(FINISHING).await;
    };
    let serving = serve(
        &settings,
        postgres.options.clone(),
        listener,
        handle.clone(),
        Arc::clone(&is_stopping),
    );
    let outcome = tokio::select! { outcome = serving => outcome, () = stop => Ok(()) };
    postgres.leave().await;
    outcome
}

async fn serve(
    settings: &Settings,
    options: PgConnectOptions,
    listener: TcpListener,
    handle: Handle,
    is_stopping: Arc<AtomicBool>,
) -> Result<()> {
    let pool = database::open(options).await?;
    let mut store = Store::open(pool, Clock::system(), settings.retention).await?;
    store.standby = settings.standby.clone().map(database::Standby::new);
    let certificates = match &settings.tls {
        Some(source) => Some(Certificates::open(source, &store.pool, &settings.data_dir).await?),
        None => None,
    };
    let address = listener.local_addr()?;
    let courier = Courier::new(&settings.delivery, own_url(settings, address))?;
    let app = Arc::new(Shared {
        scheduler: Scheduler::new(store.pool.clone()),
        store,
        intake: Default::default(),
        agents: Gather::for_agents(),
        callers: Gather::for_people(),
        courier: if settings.demo { courier.for_demo() } else { courier },
        site: Site {
            public_url: settings.public_url.clone(),
            https: certificates.is_some() || settings.behind_proxy,
            behind_proxy: settings.behind_proxy,
            local_only: address.ip().is_loopback() && !settings.behind_proxy,
            ca_fingerprint: certificates.as_ref().and_then(Certificates::authority_fingerprint),
        },
        identity_provider: settings.oidc.clone().map(oidc::Provider::new).transpose()?,
        open_sign_up: settings.open_sign_up,
        rates: Default::default(),
        meters: Default::default(),
        metrics_token_hash: settings.metrics_token.as_deref().map(secret::hash),
        own_database: matches!(settings.database, Location::Own(_))
            .then(|| settings.data_dir.clone()),
        is_stopping,
    });

    let mut background = JoinSet::new();
    // First, so that the demo's own rebuild is the only one and is done when its link is printed.
    greet(settings, &app, address, &mut background).await?;
    start_background_work(&app, &mut background);
    let tls = certificates
        .as_ref()
        .map(Certificates::server_config)
        .transpose()?
        .map(RustlsConfig::from_config);
    if let Some((certificates, in_use)) = certificates.zip(tls.clone()) {
        background.spawn(certificates.renew_forever(in_use));
    }
    let outcome = tokio::select! {
        served = connections::serve(listener, tls, router(app), handle) => served.map_err(Into::into),
        // Without its rollups the service would look well and show nothing new.
        Some(Err(panic)) = background.join_next() => Err(panic).context("background work failed"),
    };
    background.shutdown().await;
    outcome
}

fn start_background_work(app: &App, tasks: &mut JoinSet<()>) {
    fn start<F: Future<Output = ()> + Send + 'static>(
        app: &App,
        tasks: &mut JoinSet<()>,
        work: fn(App) -> F,
    ) {
        tasks.spawn(work(Arc::clone(app)));
    }
    start(app, tasks, |app| aside::run_urgently(async move { rebuild::forever(&app.store).await }));
    start(app, tasks, |app| async move { compaction::forever(&app.store).await });
    start(app, tasks, |app| async move { retention::forever(&app.store).await });
    start(app, tasks, |app| async move { app.scheduler.forever().await });
    start(app, tasks, |app| async move { allocations::retention::forever(&app.store).await });
    start(app, tasks, |app| aside::run(async move { app.advisor().forever().await }));
    start(app, tasks, |app| aside::run(async move { what_if::worker::forever(&app.store).await }));
    start(app, tasks, |app| async move { app.courier.forever(&app.store).await });
    start(app, tasks, |app| async move {
        let Store { pool, clock, retention, .. } = &app.store;
        deletion::forever(pool, clock, TimeDelta::seconds(retention.rollup_seconds())).await
    });
}

fn scheme(settings: &Settings) -> &'static str {
    if settings.tls.is_some() { "https" } else { "http" }
}

/// For links that are made outside any request.
fn own_url(settings: &Settings, address: SocketAddr) -> String {
    let scheme = scheme(settings);
    settings.public_url.clone().unwrap_or_else(|| match address.ip().is_unspecified() {
        true => format!("{scheme}://localhost:{}", address.port()),
        false => format!("{scheme}://{address}"),
    })
}

/// Makes sure that there is a way in, and prints it.
async fn greet(
    settings: &Settings,
    app: &App,
    address: SocketAddr,
    tasks: &mut JoinSet<()>,
) -> Result<()> {
    let Store { pool, clock, .. } = &app.store;
    let (scheme, url) = (scheme(settings), own_url(settings, address));
    let token = settings.bootstrap_token.as_deref();
    let mut lines = vec![format!("gpuherd is listening on {scheme}://{address}")];
    if let Some(fingerprint) = &app.site.ca_fingerprint {
        let file = settings.data_dir.join(tls::AUTHORITY_FILE);
        lines.push(format!("Agents trust it with --ca-fingerprint {fingerprint}"));
        lines.push(format!("or with --ca-file and a copy of {}", file.display()));
    }
    if settings.demo {
        let organisation = organisations::ensure_first(pool, true, token, clock.now()).await?;
        let start = demo::prepare(&app.store, &app.courier, organisation).await?;
        let shared = Arc::clone(app);
        tasks.spawn(async move {
            demo::feed_forever(&shared.store, &shared.scheduler, organisation, start).await
        });
        let origin = Origin { address: address.ip(), browser: String::new() };
        let key = sign_ins::start(pool, &Proof::DemoLink, Some(organisation), &origin, clock.now())
            .await?;
        lines.push(format!("Open the simulated fleet, signed in:\n\n    {url}/demo?key={key}\n"));
    } else {
        organisations::ensure_first(pool, false, token, clock.now()).await?;
        if let Some(key) = setup::offer_link(pool, clock.now()).await? {
            lines.push(format!(
                "Make the first admin, once, within a day:\n\n    {url}/setup?key={key}\n"
            ));
        }
    }
    println!("{}", lines.join("\n"));
    Ok(())
}

/// Every route, of the API and of the pages.
pub fn routes() -> Router<impl Sized> {
    all_routes()
}

fn all_routes() -> Router<App> {
    api::router().merge(web::router())
}

fn router(app: App) -> Router {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    let router = all_routes().layer(from_fn_with_state(Arc::clone(&app), requests::observe));
    let router = router.layer(Extension(Arc::clone(&app))).with_state(app);
    let router = headers.into_iter().fold(router, |router, (name, value)| {
        router.layer(SetResponseHeaderLayer::if_not_present(name, HeaderValue::from_static(value)))
    });
    router.layer(CompressionLayer::new().quality(CompressionLevel::Precise(3)))
}
