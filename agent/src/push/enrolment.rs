//! This host's own token, for which an enrolment token is exchanged.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;
use serde::{Deserialize, Serialize};

use crate::state::State;

const FILE: &str = "tokens.json";

/// By host id, since the spool may have samples from before the id changed.
type Tokens = BTreeMap<String, OwnToken>;

#[derive(Clone, Serialize, Deserialize)]
struct OwnToken {
    secret: String,
    /// The hash of the enrolment token that the server took for it.
    enrolled_with: Option<String>,
}

pub struct Enrolments {
    state: State,
    /// Of the enrolment token that the agent has now.
    hash: String,
    tokens: Tokens,
}

impl Enrolments {
    pub fn load(state: State, enrolment_token: &str) -> Self {
        let hash = hex::encode(digest(&SHA256, enrolment_token.as_bytes()));
        Self { tokens: state.load(FILE).unwrap_or_default(), hash, state }
    }

    /// One that the server has taken.
    pub fn secret(&self, host: &str) -> Option<String> {
        self.tokens
            .get(host)
            .filter(|own| own.enrolled_with.is_some())
            .map(|own| own.secret.clone())
    }

    pub fn can_be_kept(&self) -> bool {
        self.state.writable(FILE).is_some()
    }

    /// Then a host whose token was revoked does not enrol again, or revoking would do nothing.
    pub fn has_used_this_one(&self, host: &str) -> bool {
        self.tokens.get(host).is_some_and(|own| own.enrolled_with.as_ref() == Some(&self.hash))
    }

    /// The secret to offer the server. It is on disk first, so that a crash or a lost reply cannot leave
    /// the host enrolled under a secret that nobody has.
    pub fn offer(&mut self, host: &str) -> Result<String> {
        let secret = match self.tokens.get(host) {
            Some(OwnToken { enrolled_with: None, secret }) => secret.clone(),
            _ => {
                let random = ring::rand::generate::<[u8; 24]>(&SystemRandom::new());
                format!(
                    "gph_{}",
                    hex::encode(random.map_err(|_| anyhow!("no random numbers"))?.expose())
                )
            }
        };
        self.keep(host, OwnToken { secret: secret.clone(), enrolled_with: None })?;
        Ok(secret)
    }

    pub fn confirm(&mut self, host: &str, secret: String) {
        // If this is not saved, the next start repeats the enrolment with the same secret.
        _ = self.keep(host, OwnToken { secret, enrolled_with: Some(self.hash.clone()) });
    }

    fn keep(&mut self, host: &str, token: OwnToken) -> Result<()> {
        self.tokens.insert(host.to_owned(), token);
        self.state
            .try_save_privately(FILE, &self.tokens)
            .context("cannot keep this host's token in the spool's folder")
    }
}
