//! The flags and variables that say where the server is.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use clap::builder::BoolishValueParser;

use crate::connection::{Connection, checked_token, read_text, server_url};
use crate::transport::Client;
use crate::trust::Trust;

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct ConnectionFlags {
    /// The gpuherd server
    #[arg(
        long,
        env = "GPUHERD_SERVER",
        value_name = "URL",
        default_value = "http://127.0.0.1:8080"
    )]
    server: String,
    /// File with the token; or set GPUHERD_TOKEN
    #[arg(long, env = "GPUHERD_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Trust only the certificate authority in this PEM file
    #[arg(long, env = "GPUHERD_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Trust only the certificate authority with this SHA-256 fingerprint
    #[arg(long, env = "GPUHERD_CA_FINGERPRINT", value_name = "HEX")]
    ca_fingerprint: Option<String>,
    /// Allow plain HTTP beyond loopback, where anyone on the path can read the token
    #[arg(long, env = "GPUHERD_ALLOW_HTTP", value_parser = BoolishValueParser::new())]
    allow_http: bool,
}

impl ConnectionFlags {
    pub fn client(self) -> Result<Client> {
        let token = match (self.token_file, std::env::var("GPUHERD_TOKEN")) {
            (Some(path), _) => read_text(&path)?,
            (None, Ok(token)) => token,
            _ => bail!(
                "no token; set GPUHERD_TOKEN or pass --token-file FILE (Settings, Tokens makes one)"
            ),
        };
        Client::new(Connection {
            server: server_url(&self.server, self.allow_http)?,
            token: checked_token(&token)?,
            trust: Trust::new(self.ca_file, self.ca_fingerprint)?,
        })
    }
}
