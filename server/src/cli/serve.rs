//! The flags of `serve` and `demo`, checked and turned into the service's settings.

use std::env;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use axum::http::Uri;
use clap::Args;
use clap::builder::BoolishValueParser;

use crate::notify::{Delivery, Mail};
use crate::service::Settings;
use crate::telemetry::Retention;
use crate::tls::Source;

const SHORTEST_BOOTSTRAP_TOKEN: usize = 32;

#[derive(Args)]
pub struct Flags {
    /// Address to listen on. Beyond loopback it needs TLS or --behind-proxy
    #[arg(long, env = "GPUHERD_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: String,
    /// Where its own PostgreSQL and ca.pem go [default: /var/lib/gpuherd for root, else
    /// ~/.local/share/gpuherd; the demo adds -demo]
    #[arg(long, env = "GPUHERD_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The address that people and agents use, for links and commands
    #[arg(long, env = "GPUHERD_PUBLIC_URL", value_name = "URL", value_parser = parse_public_url)]
    public_url: Option<Uri>,
    /// Serve HTTPS with this PEM certificate chain, which is read again every hour
    #[arg(long, env = "GPUHERD_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM key
    #[arg(long, env = "GPUHERD_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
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
    /// The sender of that mail, such as "gpuherd <gpuherd@example.com>"
    #[arg(long, env = "GPUHERD_MAIL_FROM", value_name = "ADDRESS")]
    mail_from: Option<String>,
    /// A loopback, private or link-local address or network that notifications may be sent to;
    /// repeat for more
    #[arg(long, env = "GPUHERD_ALLOW_DESTINATIONS", value_name = "CIDR", value_delimiter = ',')]
    allow_destination: Vec<String>,
}

impl Flags {
    pub fn settings(self, demo: bool) -> Result<Settings> {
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
        let bootstrap_token = variable("GPUHERD_BOOTSTRAP_TOKEN");
        ensure!(
            bootstrap_token.as_ref().is_none_or(|token| token.len() >= SHORTEST_BOOTSTRAP_TOKEN
                && token.bytes().all(|byte| byte.is_ascii_graphic())),
            "GPUHERD_BOOTSTRAP_TOKEN needs {SHORTEST_BOOTSTRAP_TOKEN} or more ASCII characters and \
             no spaces; `openssl rand -hex 32` makes one"
        );
        Ok(Settings {
            demo,
            delivery: self.delivery()?,
            listen,
            data_dir: self.data_dir.map_or_else(|| default_data_dir(demo), Ok)?,
            database_url: variable("DATABASE_URL"),
            bootstrap_token,
            public_url: self.public_url.map(|url| url.to_string().trim_end_matches('/').into()),
            tls,
            behind_proxy: self.behind_proxy,
            retention: Retention { sample_days, rollup_days },
        })
    }

    fn delivery(&self) -> Result<Delivery> {
        let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        let mail = match (given(&self.smtp_url), given(&self.mail_from)) {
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

/// Compose files and unit files often set a variable to nothing to mean "unset".
fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn default_data_dir(demo: bool) -> Result<PathBuf> {
    let base = if nix::unistd::geteuid().is_root() {
        Some("/var/lib".into())
    } else {
        let home = || env::home_dir().map(|home| home.join(".local/share"));
        variable("XDG_DATA_HOME").map(PathBuf::from).or_else(home)
    };
    let name = if demo { "gpuherd-demo" } else { "gpuherd" };
    Ok(base.context("no home directory; pass --data-dir DIR")?.join(name))
}
