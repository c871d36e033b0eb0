//! The columns that a kind of table has, and the names that people give them.

pub struct Schema<'a> {
    /// What the rows are, in the plural.
    pub holds: &'a str,
    /// Each column's name, and its other names as [`key`]s with spaces between.
    pub columns: &'a [(&'a str, &'a str)],
    /// The header must have one column of each group.
    pub needs: &'a [&'a [&'a str]],
    /// Reduces a title to what is compared with the names.
    pub key: &'a dyn Fn(&str) -> String,
    /// Names a column that is not in `columns`, if it is to be kept.
    pub other: fn(&str) -> Option<String>,
    /// The fix for a header that is missing or lacks a column.
    pub advice: &'a str,
    /// Slurm does not quote fields, and prints a column as often as it is asked for.
    pub is_sacct: bool,
}

pub struct Name {
    pub text: String,
    /// An alias gives way to a column that has the name itself.
    pub is_alias: bool,
}

impl Schema<'_> {
    pub const PLAIN: Schema<'static> = Schema {
        holds: "rows",
        columns: &[],
        needs: &[],
        key: &key,
        other: |_| None,
        advice: "",
        is_sacct: false,
    };

    pub fn name_of(&self, title: &str) -> Option<Name> {
        let given = (self.key)(title);
        self.columns.iter().find_map(|&(name, aliases)| {
            let is_alias = (self.key)(name) != given;
            let fits = !is_alias || aliases.split_whitespace().any(|alias| alias == given);
            fits.then(|| Name { text: name.into(), is_alias })
        })
    }
}

/// A title without its case, spacing and punctuation.
pub fn key(title: &str) -> String {
    title.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}
