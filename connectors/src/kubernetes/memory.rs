//! What has been learnt by trying. After a restart it is learnt again.

use std::collections::{BTreeSet, HashMap, HashSet};

use gpuherd_protocol::scheduling::Reason;

const SHUN_SECONDS: i64 = 600;
const REFUSAL_SECONDS: i64 = 300;
const TEST_SHIELD_SECONDS: i64 = 15;

/// By gangs' keys, and each with the time until which it stands.
#[derive(Default)]
pub struct Memory {
    shields: HashMap<String, (Shield, i64)>,
    refusals: HashMap<String, (Reason, i64)>,
    /// By lineage: the nodes where it did not start.
    shunned: HashMap<String, (BTreeSet<String>, i64)>,
}

/// A refusal to evict.
pub struct Shield {
    pub why: String,
    /// It came only after some of the gang had been evicted, so no dry run can show that it is over.
    pub is_partial: bool,
}

/// From a step.
pub enum Lesson {
    Shielded(Shield),
    Unshielded,
    /// The API server would not let a pod be admitted.
    Refused(String),
}

impl Memory {
    pub fn learn(&mut self, key: &str, lesson: Lesson, now: i64) {
        match lesson {
            Lesson::Shielded(shield) => {
                _ = self.shields.insert(key.to_owned(), (shield, now + TEST_SHIELD_SECONDS))
            }
            Lesson::Unshielded => _ = self.shields.remove(key),
            Lesson::Refused(why) => {
                let why = format!(
                    "Kubernetes refused its admission, which is tried again in {} minutes: {why}",
                    REFUSAL_SECONDS / 60
                );
                self.refusals.insert(
                    key.to_owned(),
                    (Reason::new("admission_refused", why), now + REFUSAL_SECONDS),
                );
            }
        }
    }

    pub fn shield(&self, key: &str) -> Option<&Shield> {
        self.shields.get(key).map(|(shield, _)| shield)
    }

    pub fn may_try_to_evict(&self, key: &str, now: i64) -> bool {
        self.shields.get(key).is_none_or(|&(_, until)| until <= now)
    }

    pub fn refusal(&self, key: &str) -> Option<&Reason> {
        self.refusals.get(key).map(|(reason, _)| reason)
    }

    pub fn shunned_by(&self, lineage: &str) -> &BTreeSet<String> {
        static NONE: BTreeSet<String> = BTreeSet::new();
        self.shunned.get(lineage).map_or(&NONE, |(nodes, _)| nodes)
    }

    pub fn shun(&mut self, lineage: &str, nodes: impl IntoIterator<Item = String>, now: i64) {
        let (known, until) = self.shunned.entry(lineage.to_owned()).or_default();
        known.extend(nodes);
        *until = now + SHUN_SECONDS;
    }

    /// `holding` are the keys of the gangs that have GPUs.
    pub fn forget_the_old(&mut self, holding: &HashSet<&str>, now: i64) {
        self.shunned.retain(|_, (_, until)| now < *until);
        self.refusals.retain(|_, (_, until)| now < *until);
        self.shields.retain(|key, _| holding.contains(&**key));
    }
}
