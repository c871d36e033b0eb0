//! The flags of `serve` and `demo`, checked and turned into the service's settings.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use axum::http::Uri;
use clap::builder::BoolishValueParser;
use clap::{Args, ValueEnum};

use super::database::DatabaseFlags;
use super::secret;
use crate::accounts::{self, oidc};
use crate::notify::{Delivery, Mail};
use crate::service::Settings;
use crate::telemetry::Retention;
use crate::tls::Source;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct Flags {
    /// Address to listen on. Beyond loopback it needs TLS or --behind-proxy
    #[arg(long, env = "GPUHERD_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: String,
    /// The address that people and agents use, for links and commands
    #[arg(long, env = "GPUHERD_PUBLIC_URL", value_name = "URL", value_parser = parse_public_url)]
    public_url: Option<Uri>,
    /// Serve HTTPS with this PEM certificate chain, which is read again every hour
    #[arg(long, env = "GPUHERD_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM key
    #[arg(long, env = "GPUHERD_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Serve HTTPS under a generated authority, which agents trust by file or fingerprint
    #[arg(long, env = "GPUHERD_TLS_GENERATE", value_parser = BoolishValueParser::new())]
    tls_generate: bool,
    /// A further name or address for the generated certificate; repeat for more
    #[arg(long, env = "GPUHERD_TLS_NAMES", value_name = "NAME", value_delimiter = ',')]
    tls_name: Vec<String>,
    /// A proxy in front ends HTTPS, so plain HTTP is fine on any address
    #[arg(long, env = "GPUHERD_BEHIND_PROXY", value_parser = BoolishValueParser::new())]
    behind_proxy: bool,
    /// Days to keep samples, and so how late one may arrive
    #[arg(long, env = "GPUHERD_SAMPLE_RETENTION_DAYS", value_name = "DAYS",
          default_value_t = Retention::default().sample_days,
          value_parser = clap::value_parser!(u16).range(2..=400))]
    sample_retention_days: u16,
    /// Days to keep rollups, which answer every fleet query
    #[arg(long, env = "GPUHERD_ROLLUP_RETENTION_DAYS", value_name = "DAYS",
          default_value_t = Retention::default().rollup_days,
          value_parser = clap::value_parser!(u16).range(2..=3_660))]
    rollup_retention_days: u16,
    /// The mail server for notifications: smtps://USER:PASSWORD@HOST, smtp://HOST:587?tls=required,
    /// or smtp://HOST:25 with no encryption
    #[arg(long, env = "GPUHERD_SMTP_URL", value_name = "URL", hide_env_values = true)]
    smtp_url: Option<String>,
    /// A file with that URL
    #[arg(long, env = "GPUHERD_SMTP_URL_FILE", value_name = "FILE")]
    smtp_url_file: Option<PathBuf>,
    /// The sender of that mail, such as "gpuherd <gpuherd@example.com>"
    #[arg(long, env = "GPUHERD_MAIL_FROM", value_name = "ADDRESS")]
    mail_from: Option<String>,
    /// A loopback, private or link-local address or network that notifications may be sent to;
    /// repeat for more
    #[arg(long, env = "GPUHERD_ALLOW_DESTINATIONS", value_name = "CIDR", value_delimiter = ',')]
    allow_destination: Vec<String>,
    /// How the log is written to standard error
    #[arg(long, env = "GPUHERD_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    /// After SIGTERM, serve on for this long with /readyz failing, so that load balancers turn away first
    #[arg(long, env = "GPUHERD_DRAIN_SECONDS", value_name = "SECONDS", default_value_t = 0)]
    drain_seconds: u16,

    /// Let anybody make an account and an organisation
    #[arg(long, env = "GPUHERD_OPEN_SIGN_UP", value_parser = BoolishValueParser::new(), help_heading = "Access")]
    open_sign_up: bool,
    /// On an empty database, make an admin API token with this secret
    #[arg(
        long,
        env = "GPUHERD_BOOTSTRAP_TOKEN",
        value_name = "SECRET",
        hide_env_values = true,
        help_heading = "Access"
    )]
    bootstrap_token: Option<String>,
    /// A file with that secret
    #[arg(
        long,
        env = "GPUHERD_BOOTSTRAP_TOKEN_FILE",
        value_name = "FILE",
        help_heading = "Access"
    )]
    bootstrap_token_file: Option<PathBuf>,
    /// A bearer token for /metrics, which works without the database too
    #[arg(
        long,
        env = "GPUHERD_METRICS_TOKEN",
        value_name = "SECRET",
        hide_env_values = true,
        help_heading = "Access"
    )]
    metrics_token: Option<String>,
    /// A file with that secret
    #[arg(long, env = "GPUHERD_METRICS_TOKEN_FILE", value_name = "FILE", help_heading = "Access")]
    metrics_token_file: Option<PathBuf>,
    /// The OpenID Connect provider for single sign-on. Its redirect URL is /sign-in/callback
    #[arg(long, env = "GPUHERD_OIDC_ISSUER", value_name = "URL", help_heading = "Access")]
    oidc_issuer: Option<String>,
    /// This server's client id there
    #[arg(long, env = "GPUHERD_OIDC_CLIENT_ID", value_name = "ID", help_heading = "Access")]
    oidc_client_id: Option<String>,
    /// Its client secret, if it has one
    #[arg(
        long,
        env = "GPUHERD_OIDC_CLIENT_SECRET",
        value_name = "SECRET",
        hide_env_values = true,
        help_heading = "Access"
    )]
    oidc_client_secret: Option<String>,
    /// A file with that secret
    #[arg(
        long,
        env = "GPUHERD_OIDC_CLIENT_SECRET_FILE",
        value_name = "FILE",
        help_heading = "Access"
    )]
    oidc_client_secret_file: Option<PathBuf>,
    /// Scopes to ask for beside openid. Some providers give groups only with the scope groups
    #[arg(
        long,
        env = "GPUHERD_OIDC_SCOPES",
        value_name = "SCOPE",
        value_delimiter = ',',
        default_value = "email,profile",
        help_heading = "Access"
    )]
    oidc_scopes: Vec<String>,
    /// The claim that lists somebody's groups, such as realm_access.roles
    #[arg(
        long,
        env = "GPUHERD_OIDC_GROUPS_CLAIM",
        value_name = "CLAIM",
        default_value = "groups",
        help_heading = "Access"
    )]
    oidc_groups_claim: String,

    #[command(flatten)]
    database: DatabaseFlags,
}

impl Flags {
    pub fn settings(&self, demo: bool) -> Result<Settings> {
        let listen = resolve(&self.listen)?;
        let tls = self.tls(listen)?;
        ensure!(
            listen.ip().is_loopback() || tls.is_some() || self.behind_proxy,
            "{listen} is not loopback, and plain HTTP would expose passwords and tokens; add \
             --tls-generate, or --tls-cert and --tls-key, or --behind-proxy"
        );
        let (sample_days, rollup_days) = (self.sample_retention_days, self.rollup_retention_days);
        ensure!(
            sample_days <= rollup_days,
            "--rollup-retention-days must be at least --sample-retention-days ({sample_days})"
        );
        let least_days = if demo { crate::demo::SAMPLE_DAYS } else { 0 };
        let (sample_days, rollup_days) = (sample_days.max(least_days), rollup_days.max(least_days));
        let token = |name: &str, value, file| {
            let token = secret::read(name, value, file)?;
            ensure!(
                token.as_deref().is_none_or(accounts::secret::is_strong),
                "GPUHERD_{} needs 32 or more ASCII characters and no spaces; `openssl rand -hex 32` makes one",
                name.to_uppercase()
            );
            Ok(token)
        };
        Ok(Settings {
            demo,
            delivery: self.delivery()?,
            listen,
            data_dir: self.database.data_dir(demo)?,
            database: self.database.location(demo)?,
            standby: self.database.standby()?,
            bootstrap_token: token(
                "bootstrap_token",
                &self.bootstrap_token,
                &self.bootstrap_token_file,
            )?,
            metrics_token: token("metrics_token", &self.metrics_token, &self.metrics_token_file)?,
            public_url: self
                .public_url
                .as_ref()
                .map(|url| url.to_string().trim_end_matches('/').into()),
            tls,
            behind_proxy: self.behind_proxy,
            open_sign_up: self.open_sign_up,
            oidc: self.oidc()?,
            retention: Retention { sample_days, rollup_days },
            drain: Duration::from_secs(self.drain_seconds.into()),
        })
    }

    /// Where a program on this machine reaches the server.
    pub fn local_url(&self) -> Result<String> {
        let mut address = resolve(&self.listen)?;
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        let scheme = if self.tls_generate || self.tls_cert.is_some() { "https" } else { "http" };
        Ok(format!("{scheme}://{address}"))
    }

    fn oidc(&self) -> Result<Option<oidc::Settings>> {
        let client_secret = secret::read(
            "oidc_client_secret",
            &self.oidc_client_secret,
            &self.oidc_client_secret_file,
        )?;
        let (issuer, client_id) = match (self.oidc_issuer.clone(), self.oidc_client_id.clone()) {
            (None, None) => return Ok(None),
            (Some(issuer), Some(client_id)) => (issuer, client_id),
            _ => bail!("give --oidc-issuer and --oidc-client-id together"),
        };
        ensure!(
            gpuherd_client::server_url(&issuer, false).is_ok(),
            "--oidc-issuer is not like https://HOST/PATH"
        );
        let scopes = self
            .oidc_scopes
            .iter()
            .flat_map(|scopes| scopes.split_whitespace())
            .filter(|&scope| scope != "openid");
        let (scopes, groups_claim) =
            (scopes.map(str::to_owned).collect(), self.oidc_groups_claim.clone());
        Ok(Some(oidc::Settings { issuer, client_id, client_secret, scopes, groups_claim }))
    }

    fn delivery(&self) -> Result<Delivery> {
        let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        let mail = match (
            secret::read("smtp_url", &self.smtp_url, &self.smtp_url_file)?,
            given(&self.mail_from),
        ) {
            (None, None) => None,
            (Some(smtp_url), Some(from)) => {
                let from = from
                    .parse()
                    .context("--mail-from is not an address such as gpuherd@example.com")?;
                Some(Mail { smtp_url, from })
            }
            _ => bail!("give --smtp-url and --mail-from together"),
        };
        let network = |text: &str| {
            let network = text.parse().ok().or(text.parse::<IpAddr>().ok().map(Into::into));
            network.with_context(|| {
                format!("--allow-destination {text} is not like 10.0.0.5 or 10.0.0.0/24")
            })
        };
        let allowed =
            self.allow_destination.iter().map(|text| text.trim()).filter(|text| !text.is_empty());
        Ok(Delivery { mail, allowed: allowed.map(network).collect::<Result<_>>()? })
    }

    fn tls(&self, listen: SocketAddr) -> Result<Option<Source>> {
        ensure!(
            self.tls_cert.is_some() == self.tls_key.is_some(),
            "give --tls-cert and --tls-key together"
        );
        if let Some((certificate, key)) = self.tls_cert.clone().zip(self.tls_key.clone()) {
            ensure!(!self.tls_generate, "give --tls-cert or --tls-generate, not both");
            return Ok(Some(Source::Files { certificate, key }));
        }
        ensure!(self.tls_generate || self.tls_name.is_empty(), "--tls-name needs --tls-generate");
        let mut names = self.tls_name.clone();
        let public_host = self.public_url.as_ref().and_then(Uri::host);
        names.extend(public_host.map(|host| host.trim_matches(['[', ']']).to_owned()));
        Ok(self.tls_generate.then(|| Source::generated(listen.ip(), names)))
    }
}

fn resolve(listen: &str) -> Result<SocketAddr> {
    let addresses = std::net::ToSocketAddrs::to_socket_addrs(listen).into_iter().flatten();
    let address = addresses.min_by_key(SocketAddr::is_ipv6);
    address.with_context(|| format!("--listen {listen} is not an address such as 127.0.0.1:8080"))
}

fn parse_public_url(text: &str) -> Result<Uri, &'static str> {
    let whole_site = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.path() == "/"
            && url.query().is_none()
    };
    text.parse().ok().filter(whole_site).ok_or("write it as https://HOST or https://HOST:PORT")
}
