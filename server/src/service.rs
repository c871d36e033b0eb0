//! Starts the parts in order, runs them, and stops them cleanly.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::{HeaderValue, header};
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use hyper_util::rt::TokioTimer;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sqlx::postgres::PgConnectOptions;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tower_http::compression::{CompressionLayer, CompressionLevel};
use tower_http::set_header::SetResponseHeaderLayer;
use tracing::{info, warn};

use crate::accounts::{organisations, setup};
use crate::allocations::{self, Scheduler};
use crate::app::{App, Shared, Site};
use crate::clock::Clock;
use crate::database::{self, EmbeddedPostgres};
use crate::notify::{Courier, Delivery};
use crate::telemetry::{Retention, Store, rebuild, retention};
use crate::tls::{self, Certificates};
use crate::{api, demo, web};

const HEADER_TIMEOUT: Duration = gpuherd_protocol::limits::IDLE_CONNECTION;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub struct Settings {
    pub demo: bool,
    pub listen: SocketAddr,
    pub data_dir: PathBuf,
    pub database_url: Option<String>,
    pub bootstrap_token: Option<String>,
    pub public_url: Option<String>,
    pub(crate) tls: Option<tls::Source>,
    pub behind_proxy: bool,
    pub retention: Retention,
    pub delivery: Delivery,
}

/// Returns after SIGTERM or SIGINT, with its own Postgres stopped.
pub async fn run(settings: Settings) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    allow_many_connections();
    let listener = TcpListener::bind(settings.listen).with_context(|| {
        format!("cannot listen on {}; choose another --listen", settings.listen)
    })?;
    let (options, postgres) = match &settings.database_url {
        Some(url) => {
            (url.parse().context("DATABASE_URL is not like postgres://USER@HOST/NAME")?, None)
        }
        None => {
            let postgres = EmbeddedPostgres::start(&settings.data_dir).await?;
            (postgres.connect_options(), Some(postgres))
        }
    };

    let handle = axum_server::Handle::new();
    let outcome = {
        let mut serving = std::pin::pin!(serve(&settings, options, listener, handle.clone()));
        let stop = async {
            tokio::select! { _ = terminate.recv() => (), _ = interrupt.recv() => () }
        };
        tokio::select! {
            outcome = &mut serving => outcome,
            () = stop => {
                info!("stopping");
                handle.graceful_shutdown(None);
                tokio::time::timeout(DRAIN_TIMEOUT, serving).await.unwrap_or(Ok(()))
            }
        }
    };
    if let Some(postgres) = postgres {
        postgres.stop().await;
    }
    outcome
}

/// Every host keeps a connection open, and the usual soft limit is 1,024 files.
fn allow_many_connections() {
    let files = Resource::RLIMIT_NOFILE;
    if let Err(error) = getrlimit(files).and_then(|(_, most)| setrlimit(files, most, most)) {
        warn!("cannot raise the limit on open files, which bounds the number of hosts: {error}");
    }
}

async fn serve(
    settings: &Settings,
    options: PgConnectOptions,
    listener: TcpListener,
    handle: axum_server::Handle<SocketAddr>,
) -> Result<()> {
    let pool = database::open(options).await?;
    let store = Store::open(pool, Clock::system(), settings.retention).await?;
    let certificates = match &settings.tls {
        Some(source) => Some(Certificates::open(source, &store.pool, &settings.data_dir).await?),
        None => None,
    };
    let address = listener.local_addr()?;
    let site = Site {
        public_url: settings.public_url.clone(),
        https: certificates.is_some() || settings.behind_proxy,
        local_only: address.ip().is_loopback() && !settings.behind_proxy,
        ca_fingerprint: certificates.as_ref().and_then(Certificates::authority_fingerprint),
    };
    let scheduler = Scheduler::new(store.pool.clone());
    let courier = Courier::new(&settings.delivery, own_url(settings, address))?;
    let app = Arc::new(Shared { store, scheduler, courier, site });

    let mut background = JoinSet::new();
    // First, so that the demo's own rebuild is the only one and is done when its link is printed.
    greet(settings, &app, address, &mut background).await?;
    let shared = Arc::clone(&app);
    background.spawn(async move { rebuild::forever(&shared.store).await });
    let shared = Arc::clone(&app);
    background.spawn(async move { retention::forever(&shared.store).await });
    let shared = Arc::clone(&app);
    background.spawn(async move { shared.scheduler.forever().await });
    let shared = Arc::clone(&app);
    background.spawn(async move { allocations::retention::forever(&shared.store).await });
    let shared = Arc::clone(&app);
    background.spawn(async move { shared.advisor().forever().await });
    let shared = Arc::clone(&app);
    background.spawn(async move { shared.courier.forever(&shared.store).await });

    listener.set_nonblocking(true)?;
    let mut server = axum_server::from_tcp(listener)?
        .acceptor(axum_server::accept::NoDelayAcceptor::new())
        .handle(handle)
        .first_request_timeout(HEADER_TIMEOUT);
    server.http_builder().http1().timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    let service = router(app).into_make_service();
    let tls = match certificates {
        Some(certificates) => {
            let config = RustlsConfig::from_config(certificates.server_config()?);
            background.spawn(certificates.renew_forever(config.clone()));
            Some(RustlsAcceptor::new(config))
        }
        None => None,
    };
    let requests = async {
        match tls {
            Some(tls) => server.map(|tcp| tls.acceptor(tcp)).serve(service).await,
            None => server.serve(service).await,
        }
    };
    let outcome = tokio::select! {
        served = requests => served.map_err(Into::into),
        // Without its rollups the service would look well and show nothing new.
        Some(Err(panic)) = background.join_next() => Err(panic).context("background work failed"),
    };
    background.shutdown().await;
    outcome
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
        let start = demo::prepare(&app.store, organisation).await?;
        let shared = Arc::clone(app);
        tasks.spawn(async move {
            demo::feed_forever(&shared.store, &shared.scheduler, organisation, start).await
        });
        let key = crate::accounts::sign_ins::start(pool, organisation, None, clock.now()).await?;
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

fn router(app: App) -> Router {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    let router = api::router().merge(web::router()).with_state(app);
    let router = headers.into_iter().fold(router, |router, (name, value)| {
        router.layer(SetResponseHeaderLayer::if_not_present(name, HeaderValue::from_static(value)))
    });
    router.layer(CompressionLayer::new().quality(CompressionLevel::Precise(3)))
}
