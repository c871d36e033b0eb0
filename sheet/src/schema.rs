//! The columns that a kind of table has, and the names that people give them.

use std::collections::HashMap;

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

/// A schema's columns by the keys of their titles.
pub struct Lookup<'a> {
    pub schema: &'a Schema<'a>,
    names: HashMap<String, (&'a str, bool)>,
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
}

impl<'a> Lookup<'a> {
    pub fn of(schema: &'a Schema<'a>) -> Self {
        let mut names = HashMap::new();
        for &(name, aliases) in schema.columns {
            names.extend(aliases.split_whitespace().map(|alias| (alias.to_owned(), (name, true))));
            names.insert((schema.key)(name), (name, false));
        }
        Self { schema, names }
    }

    pub fn known(&self, title: &str) -> Option<Name> {
        let &(name, is_alias) = self.names.get(&(self.schema.key)(title))?;
        Some(Name { text: name.into(), is_alias })
    }

    pub fn known_or_other(&self, title: &str) -> Option<Name> {
        let other = || (self.schema.other)(title).map(|text| Name { text, is_alias: false });
        self.known(title).or_else(other)
    }
}

/// A title without its case, spacing and punctuation.
pub fn key(title: &str) -> String {
    title.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}
