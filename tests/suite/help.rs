//! Every command's `--help`, as the programs print it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use gpuherd_tests::Program;

/// By the words that make the command, such as `gpuherd import prices`.
pub type Pages = BTreeMap<String, String>;

pub static PAGES: LazyLock<Pages> = LazyLock::new(|| {
    let mut pages = Pages::new();
    Program::ALL.into_iter().for_each(|program| walk(program, &[], &mut pages));
    pages
});

#[derive(Debug)]
pub struct Flag {
    /// With its dashes.
    pub name: String,
    pub value: Option<String>,
    pub variable: Option<String>,
    pub default: Option<String>,
    pub choices: Vec<String>,
    pub meaning: String,
}

#[track_caller]
pub fn printed(program: Program, words: &[&str]) -> String {
    let output = program.command().args(words).output().unwrap();
    assert!(output.status.success(), "{words:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn walk(program: Program, words: &[&str], pages: &mut Pages) {
    let page = printed(program, &[words, &["--help"]].concat());
    let listed = page.lines().skip_while(|&line| line != "Commands:").skip(1);
    // A line that goes on from the one above is indented further.
    for name in listed.map_while(|line| line.strip_prefix("  ")?.split(' ').next()) {
        if !["", "help"].contains(&name) {
            walk(program, &[words, &[name]].concat(), pages);
        }
    }
    pages.insert([&[program.name()], words].concat().join(" "), page);
}

/// Without `--help` and `--version`.
pub fn flags(page: &str) -> Vec<Flag> {
    let (mut entries, mut is_open) = (Vec::<String>::new(), false);
    for line in page.lines().take_while(|line| !line.starts_with("Example")) {
        let (text, indent) = (line.trim(), line.len() - line.trim_start().len());
        if indent == 6 && text.starts_with("--") {
            entries.push(text.into());
            is_open = true;
        } else if indent > 6 && is_open {
            *entries.last_mut().unwrap() += &format!(" {text}");
        } else if !text.is_empty() {
            is_open = false;
        }
    }
    entries.iter().map(|entry| flag(entry)).collect()
}

fn flag(entry: &str) -> Flag {
    let (name, rest) = entry.split_once(' ').unwrap_or((entry, ""));
    let (value, rest) = match rest.strip_prefix('<') {
        Some(rest) => rest.split_once('>').map(|(value, rest)| (Some(value.into()), rest)).unwrap(),
        None => (None, rest),
    };
    let mut meaning = rest.to_owned();
    let mut take = |label: &str| {
        let start = meaning.find(label)?;
        let end = start + meaning[start..].find(']')?;
        let text = meaning[start + label.len()..end].to_owned();
        meaning.replace_range(start..=end, "");
        Some(text)
    };
    let variable = take("[env: ").map(|text| text.trim_end_matches('=').into());
    let (default, choices) = (take("[default: "), take("[possible values: "));
    let choices = choices.iter().flat_map(|list| list.split(", ")).map(Into::into).collect();
    let meaning = Vec::from_iter(meaning.split_whitespace()).join(" ");
    Flag { name: name.into(), value, variable, default, choices, meaning }
}
