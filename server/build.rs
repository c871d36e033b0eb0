//! Lists the files of rules, so that a new rule is one new file.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

const RULES: &str = "src/findings/rules";
const NOT_RULES: [&str; 3] = ["mod", "prelude", "testing"];

fn main() -> io::Result<()> {
    // `sqlx::migrate!` would not notice a new file.
    println!("cargo::rerun-if-changed=../migrations");
    println!("cargo::rerun-if-changed={RULES}");

    let paths = fs::read_dir(Path::new(RULES).canonicalize()?)?.map(|entry| Ok(entry?.path()));
    let mut paths: Vec<PathBuf> = paths.collect::<io::Result<_>>()?;
    paths.sort();
    let (mut modules, mut rules) = (String::new(), String::new());
    for path in &paths {
        let name = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".rs"));
        // Editors leave hidden files beside those that are open.
        if let Some(name) = name.filter(|name| !NOT_RULES.contains(name) && !name.starts_with('.'))
        {
            modules += &format!("#[path = {path:?}]\npub mod {name};\n");
            rules += &format!("&{name}::RULE, ");
        }
    }
    let out = env::var_os("OUT_DIR").ok_or_else(|| io::Error::other("cargo sets OUT_DIR"))?;
    fs::write(
        Path::new(&out).join("rules.rs"),
        format!("{modules}static IN_FILES: &[&Rule] = &[{rules}];\n"),
    )
}
