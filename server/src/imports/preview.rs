//! What a file would change.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const MOST_LISTED: usize = 200;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = ImportPreview)]
pub struct Preview {
    /// False until it is sent with `apply`.
    pub applied: bool,
    pub added: usize,
    pub changed: usize,
    pub unchanged: usize,
    /// The first 200 that are added or changed.
    pub changes: Vec<Change>,
    /// What was ignored, skipped or taken for something else.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = ImportChange)]
pub struct Change {
    /// In the file, as an editor or a spreadsheet numbers it.
    pub row: Option<u64>,
    pub subject: String,
    /// Null if it is new.
    pub before: Option<String>,
    pub after: String,
}

impl Preview {
    pub(super) fn with_notes(notes: Vec<String>) -> Self {
        Self { notes, ..Self::default() }
    }

    /// Returns whether anything changes, so the two texts must tell every difference.
    pub(super) fn compare(&mut self, change: Change) -> bool {
        if change.before.as_ref() == Some(&change.after) {
            self.unchanged += 1;
            return false;
        }
        *if change.before.is_some() { &mut self.changed } else { &mut self.added } += 1;
        self.changes.extend((self.changes.len() < MOST_LISTED).then_some(change));
        true
    }

    /// Each only once.
    pub(super) fn note(&mut self, text: String) {
        self.notes.extend(
            (self.notes.len() < MOST_LISTED && !self.notes.contains(&text)).then_some(text),
        );
    }

    /// Such as "2 added, 1 changed and 5 unchanged".
    pub fn summary(&self) -> String {
        format!("{} added, {} changed and {} unchanged", self.added, self.changed, self.unchanged)
    }
}
