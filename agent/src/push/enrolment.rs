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

#[derive(Default, Serialize, Deserialize)]
struct OwnToken {
    /// The secret that the server took, and the hash of the enrolment token that it took for it.
    enrolled: Option<(String, String)>,
    /// One that the server may or may not have taken.
    offered: Option<String>,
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
        Some(self.tokens.get(host)?.enrolled.as_ref()?.0.clone())
    }

    pub fn can_be_kept(&self) -> bool {
        self.state.writable(FILE).is_some()
    }

    /// Then a host whose token was revoked does not enrol again by itself.
    pub fn has_used_this_one(&self, host: &str) -> bool {
        self.tokens
            .get(host)
            .and_then(|own| own.enrolled.as_ref())
            .is_some_and(|(_, hash)| *hash == self.hash)
    }

    /// The secret to offer the server. It is on disk first, so that a crash or a lost reply cannot leave
    /// the host enrolled under a secret that nobody has.
    pub fn offer(&mut self, host: &str) -> Result<String> {
        let random = ring::rand::generate::<[u8; 24]>(&SystemRandom::new())
            .map_err(|_| anyhow!("no random numbers"))?;
        let own = self.tokens.entry(host.to_owned()).or_default();
        let secret = own
            .offered
            .get_or_insert_with(|| format!("gph_{}", hex::encode(random.expose())))
            .clone();
        self.save().map(|()| secret)
    }

    pub fn confirm(&mut self, host: &str, secret: String) {
        self.tokens.insert(
            host.to_owned(),
            OwnToken { enrolled: Some((secret, self.hash.clone())), offered: None },
        );
        // If this is not saved, the next start repeats the enrolment with the same secret.
        _ = self.save();
    }

    fn save(&self) -> Result<()> {
        self.state
            .try_save_privately(FILE, &self.tokens)
            .context("cannot keep this host's token in the spool's folder")
    }
}
