//! What the planner has been told of sharing, and when.

use std::collections::BTreeSet;
use std::sync::Arc;

use gpuherd_scheduler::{Knowledge, Millis};

#[derive(Default)]
pub(super) struct Known {
    pub knowledge: Arc<Knowledge>,
    pub loaded_at: Option<Millis>,
    pub has_fractions: bool,
    /// The profiles of fractions that have come since.
    pub newcomers: BTreeSet<String>,
}

impl Known {
    pub fn expire(&mut self) {
        self.loaded_at = None;
    }

    pub fn ask_about(&mut self, profile: &str) {
        self.newcomers.insert(profile.to_owned());
    }
}
