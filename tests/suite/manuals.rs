//! What the programs say of themselves: help, completions and man pages.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use gpuherd_tests::{Program, repository};

use crate::help::{PAGES, flags, printed};

/// Of the commands in a text, each flag that its command does not take.
fn unknown_flags(text: &str) -> Vec<String> {
    let mut unknown = Vec::new();
    for piece in text.replace("\\\n", " ").split(['\n', '`', '|', ';', '&']) {
        let words = Vec::from_iter(piece.split_whitespace().take_while(|&word| word != "--"));
        let command_at = |at: usize| {
            let program = words[at].rsplit('/').next()?;
            let candidates = (at + 1..words.len()).rev();
            let mut names = candidates.map(|last| [&[program], &words[at + 1..=last]].concat());
            Some((at, names.find_map(|name| PAGES.get_key_value(&name.join(" ")))?))
        };
        let Some((at, (command, page))) = (0..words.len()).find_map(command_at) else { continue };
        let known = BTreeSet::from_iter(flags(page).into_iter().map(|flag| flag.name));
        let used = words[at..].iter().filter(|word| word.starts_with("--") && **word != "--help");
        let names = used.filter_map(|word| word.split('=').next());
        unknown.extend(
            names.filter(|&name| !known.contains(name)).map(|name| format!("{command} {name}")),
        );
    }
    unknown
}

#[test]
fn every_command_has_an_example_and_explains_each_flag() {
    for (command, page) in PAGES.iter() {
        let examples = page.split_once("\nExample").map_or("", |(_, rest)| rest);
        assert!(examples.contains(command), "{command} has no example");
        assert_eq!(unknown_flags(examples), [""; 0]);
        for flag in flags(page) {
            assert!(!flag.meaning.is_empty(), "{command} does not explain {}", flag.name);
        }
    }
}

#[test]
fn the_manual_uses_only_flags_that_exist() {
    let wrong = "`sudo bin/gpuherd import prices a.csv --apply \\\n --force=yes -- --other`";
    assert_eq!(unknown_flags(wrong), ["gpuherd import prices --force"]);
    for dir in [repository().into(), repository().join("docs")] {
        let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
        for path in paths.filter(|path| path.extension().is_some_and(|own| own == "md")) {
            assert_eq!(unknown_flags(&fs::read_to_string(&path).unwrap()), [""; 0], "{path:?}");
        }
    }
}

#[test]
fn bash_completes_the_flags_of_a_command() {
    for (program, typed, expected) in [
        (Program::Server, "serve --tls-g", "--tls-generate"),
        (Program::Agent, "run --spool-m", "--spool-max-mib"),
        (Program::Connector, "slurm run --reserved-", "--reserved-qos"),
        (Program::Probe, "run --no-", "--no-mps"),
    ] {
        let script = r#"
            source <("$0" completions bash)
            COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
            function=$(complete -p "$1" | sed 's/.*-F \([^ ]*\).*/\1/')
            "$function" "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
            echo "${COMPREPLY[*]}""#;
        let mut bash = Command::new("bash");
        bash.args(["-c", script]).arg(program.path()).arg(program.name()).args(typed.split(' '));
        let output = bash.output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout).trim(), expected, "{output:?}");
    }
}

#[test]
fn every_command_has_a_man_page() {
    let dir = tempfile::tempdir().unwrap();
    let pages = dir.path().join("man1");
    for program in Program::ALL {
        printed(program, &["man-pages", pages.to_str().unwrap()]);
    }
    assert_eq!(fs::read_dir(&pages).unwrap().count(), PAGES.len());
    for (command, help) in PAGES.iter() {
        let page = fs::read_to_string(pages.join(command.replace(' ', "-") + ".1")).unwrap();
        assert!(page.contains(".SH USAGE\n.nf\n"), "{command}'s example would be hyphenated");
        for flag in flags(help) {
            assert!(page.contains(&flag.name.replace('-', "\\-")), "{command} lacks {}", flag.name);
        }
    }
}
