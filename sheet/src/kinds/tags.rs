//! Tag keys from the titles of columns.

/// Marks a column's name as a tag's key, so that no key can clash with another column.
pub const PREFIX: &str = "tag:";

/// The name for a `tag:KEY` column. Punctuation is kept, for keys such as `example.com/rack`.
pub fn explicit(title: &str) -> Option<String> {
    let (word, key) = title.split_once(':')?;
    let key = Vec::from_iter(key.split_whitespace()).join("_").to_lowercase();
    (word.trim().eq_ignore_ascii_case("tag") && !key.is_empty()).then(|| format!("{PREFIX}{key}"))
}

/// The name for any column: "Cost Center" and "CostCenter" are both `cost_center`.
pub fn from_any(title: &str) -> Option<String> {
    explicit(title).or_else(|| {
        let (mut spaced, mut previous) = (String::new(), ' ');
        for letter in title.chars() {
            if previous.is_lowercase() && letter.is_uppercase() {
                spaced.push(' ');
            }
            spaced.push(if letter.is_alphanumeric() { letter } else { ' ' });
            previous = letter;
        }
        explicit(&format!("{PREFIX}{spaced}"))
    })
}
