//! The server's certificate: the operator's, or one from a generated authority.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum_server::tls_rustls::RustlsConfig;
use chrono::{Datelike, TimeDelta, Utc};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use ring::digest::{SHA256, digest};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use sqlx::PgPool;
use tracing::warn;

pub const AUTHORITY_FILE: &str = "ca.pem";
const RENEW_EVERY: Duration = Duration::from_secs(3_600);
/// Agents pin the authority, so replacing it means visiting every host.
const AUTHORITY_DAYS: i64 = 20 * 365;
/// A certificate is valid this long each way, for hosts whose clocks are wrong.
const CERTIFICATE_DAYS: i64 = 45;

#[derive(Clone)]
pub enum Source {
    Files { certificate: PathBuf, key: PathBuf },
    Generated { names: Vec<String> },
}

impl Source {
    /// Good for `names`, and for every name and address that this machine knows itself by.
    pub fn generated(listen: IpAddr, mut names: Vec<String>) -> Self {
        names.extend(["localhost", "127.0.0.1", "::1"].map(String::from));
        names.extend(nix::unistd::gethostname().ok().and_then(|name| name.into_string().ok()));
        if listen.is_unspecified() {
            let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
            for address in interfaces.filter_map(|interface| interface.address) {
                names.extend(address.as_sockaddr_in().map(|v4| v4.ip().to_string()));
                names.extend(address.as_sockaddr_in6().map(|v6| v6.ip().to_string()));
            }
        } else {
            names.push(listen.to_string());
        }
        names.sort();
        names.dedup();
        Self::Generated { names }
    }
}

pub enum Certificates {
    Files { certificate: PathBuf, key: PathBuf },
    Generated { names: Vec<String>, authority: CertificateDer<'static>, key_pem: String },
}

impl Certificates {
    pub async fn open(source: &Source, pool: &PgPool, data_dir: &Path) -> Result<Self> {
        let certificates = match source.clone() {
            Source::Files { certificate, key } => Self::Files { certificate, key },
            Source::Generated { names } => {
                let (pem, key_pem) = stored_authority(pool).await?;
                let path = data_dir.join(AUTHORITY_FILE);
                std::fs::create_dir_all(data_dir)
                    .and_then(|()| std::fs::write(&path, &pem))
                    .with_context(|| format!("cannot write {}", path.display()))?;
                let authority = CertificateDer::from_pem_slice(pem.as_bytes())?;
                Self::Generated { names, authority, key_pem }
            }
        };
        certificates.server_config()?;
        Ok(certificates)
    }

    pub fn authority_fingerprint(&self) -> Option<String> {
        let Self::Generated { authority, .. } = self else { return None };
        Some(format!("sha256:{}", hex::encode(digest(&SHA256, authority))))
    }

    pub fn server_config(&self) -> Result<Arc<ServerConfig>> {
        let (chain, key) = match self {
            Self::Files { certificate, key } => (
                CertificateDer::pem_file_iter(certificate)
                    .and_then(Iterator::collect)
                    .with_context(|| format!("cannot read --tls-cert {}", certificate.display()))?,
                PrivateKeyDer::from_pem_file(key)
                    .with_context(|| format!("cannot read --tls-key {}", key.display()))?,
            ),
            Self::Generated { names, authority, key_pem } => {
                let (leaf, key) = issue(names, key_pem)?;
                // An agent that has only the fingerprint finds the authority in the chain.
                (vec![leaf, authority.clone()], key)
            }
        };
        let mut config = ServerConfig::builder_with_provider(gpuherd_client::install_crypto())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .context("--tls-cert must hold the PEM certificate that belongs to --tls-key")?;
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(config.into())
    }

    pub async fn renew_forever(self, in_use: RustlsConfig) {
        loop {
            tokio::time::sleep(RENEW_EVERY).await;
            match self.server_config() {
                Ok(config) => in_use.reload_from_config(config),
                Err(error) => warn!("keeping the certificate in use: {error:#}"),
            }
        }
    }
}

/// The certificate and the key. The first replica to offer an authority decides it.
async fn stored_authority(pool: &PgPool) -> Result<(String, String)> {
    let key = KeyPair::generate()?;
    let stored = sqlx::query_as(
        "INSERT INTO certificate_authority (certificate_pem, key_pem) VALUES ($1, $2)
         ON CONFLICT (only_row) DO UPDATE SET only_row = true
         RETURNING certificate_pem, key_pem",
    );
    let certificate = authority_params().self_signed(&key)?;
    Ok(stored.bind(certificate.pem()).bind(key.serialize_pem()).fetch_one(pool).await?)
}

/// Certificates name their issuer as given here, so the name must never change.
fn authority_params() -> CertificateParams {
    let mut params = named(CertificateParams::default(), "gpuherd authority", AUTHORITY_DAYS);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn issue(
    names: &[String],
    authority_key_pem: &str,
) -> Result<(CertificateDer<'static>, PrivateKeyDer<'static>)> {
    let params = CertificateParams::new(names).context("--tls-name must be ASCII")?;
    let mut params = named(params, "gpuherd", CERTIFICATE_DAYS);
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    let issuer = Issuer::new(authority_params(), KeyPair::from_pem(authority_key_pem)?);
    let key = KeyPair::generate()?;
    Ok((params.signed_by(&key, &issuer)?.der().clone(), key.into()))
}

fn named(mut params: CertificateParams, name: &str, valid_days: i64) -> CertificateParams {
    let in_days = |days| {
        let date = Utc::now() + TimeDelta::days(days);
        rcgen::date_time_ymd(date.year(), date.month() as u8, date.day() as u8)
    };
    params.distinguished_name.push(DnType::CommonName, name);
    (params.not_before, params.not_after) = (in_days(-CERTIFICATE_DAYS), in_days(valid_days));
    params
}
