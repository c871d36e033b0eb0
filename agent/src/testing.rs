//! Shared by the parsers' property tests.

const SPLINTERS: [&str; 16] = [
    "",
    "\n",
    "\r",
    " ",
    "\\",
    "\"",
    "-",
    ",",
    ":",
    "/",
    "=",
    "[",
    "(",
    "}",
    "é",
    "99999999999999999999",
];

/// Thousands of the examples, each cut, spliced or sprinkled with what parsers trip on.
pub fn mangled(seed: u64, examples: &[impl AsRef<str>]) -> impl Iterator<Item = String> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..5_000).map(move |_| {
        let mut text = examples[rng.usize(..examples.len())].as_ref().to_owned();
        for _ in 0..rng.u8(1..4) {
            let start = text.floor_char_boundary(rng.usize(..=text.len()));
            let end = text.floor_char_boundary(start + rng.choice([0, 1, 5, 999]).unwrap());
            text.replace_range(start..end, rng.choice(SPLINTERS).unwrap());
        }
        text
    })
}
