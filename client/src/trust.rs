//! Which certificate authorities a client believes.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use reqwest::{Certificate, ClientBuilder, Url};
use ring::digest::{SHA256, digest};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, RootCertStore, SignatureScheme};

pub enum Trust {
    System,
    File(PathBuf),
    Fingerprint([u8; 32]),
}

impl Trust {
    pub fn new(file: Option<PathBuf>, fingerprint: Option<String>) -> Result<Self> {
        match (file, fingerprint) {
            (None, None) => Ok(Self::System),
            (Some(path), None) => Ok(Self::File(path)),
            (None, Some(text)) => parse_fingerprint(&text).map(Self::Fingerprint),
            (Some(_), Some(_)) => bail!("give --ca-file or --ca-fingerprint, not both"),
        }
    }

    pub fn apply(&self, builder: ClientBuilder, server: &Url) -> Result<ClientBuilder> {
        let provider = install_crypto();
        Ok(match self {
            // Plain HTTP should not need the system's certificates to be installed.
            Self::System if server.scheme() == "http" => builder.tls_certs_only([]),
            Self::System => builder,
            Self::File(path) => {
                let unreadable = || format!("cannot read certificates from {}", path.display());
                let pem = std::fs::read(path).with_context(unreadable)?;
                let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem);
                let authorities = Certificate::from_pem_bundle(pem).with_context(unreadable)?;
                ensure!(!authorities.is_empty(), "{}: it is not a PEM file", unreadable());
                builder.tls_certs_only(authorities)
            }
            &Self::Fingerprint(fingerprint) => {
                let verifier =
                    Arc::new(PinnedAuthority { fingerprint, provider: provider.clone() });
                let config = rustls::ClientConfig::builder_with_provider(provider)
                    .with_safe_default_protocol_versions()?
                    .dangerous()
                    .with_custom_certificate_verifier(verifier)
                    .with_no_client_auth();
                builder.tls_backend_preconfigured(config)
            }
        })
    }
}

pub fn install_crypto() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with cc alone")]
    let provider = crypto::ring::default_provider();
    // This fails only if one is installed already, which serves as well.
    provider.clone().install_default().ok();
    Arc::new(provider)
}

/// Takes what the server prints, and the colons that openssl adds.
fn parse_fingerprint(text: &str) -> Result<[u8; 32]> {
    let digits = text.trim().to_lowercase().trim_start_matches("sha256:").replace(':', "");
    let bytes = hex::decode(digits).ok().and_then(|bytes| bytes.try_into().ok());
    bytes.with_context(|| format!("the fingerprint {text:?} is not 64 hex digits of SHA-256"))
}

/// Finds the pinned authority in the chain that the server sends, then makes every usual check
/// with it as the only root. Merely presenting the authority's certificate proves nothing.
#[derive(Debug)]
struct PinnedAuthority {
    fingerprint: [u8; 32],
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for PinnedAuthority {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let pinned = chain.iter().find(|der| digest(&SHA256, der).as_ref() == self.fingerprint);
        let pinned = pinned.ok_or_else(|| {
            rustls::Error::General("the server's authority does not match --ca-fingerprint".into())
        })?;
        let mut roots = RootCertStore::empty();
        roots.add(pinned.clone())?;
        let verifier =
            WebPkiServerVerifier::builder_with_provider(roots.into(), self.provider.clone())
                .build();
        let verifier = verifier.map_err(|error| rustls::Error::General(error.to_string()))?;
        verifier.verify_server_cert(leaf, chain, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(
            message,
            leaf,
            signed,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(
            message,
            leaf,
            signed,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fingerprint_reads_in_either_spelling() {
        for text in [format!("sha256:{}", "ab".repeat(32)), ["AB"; 32].join(":")] {
            assert_eq!(parse_fingerprint(&text).unwrap(), [0xab; 32]);
        }
        assert!(parse_fingerprint("abab").is_err());
    }
}
