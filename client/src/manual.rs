//! The commands `completions` and `man-pages`, which every program has.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Arg, ArgMatches, Command, CommandFactory, Parser, value_parser};
use clap_complete::Shell;
use clap_mangen::Man;

const COMPLETIONS: &str = "completions";
const MAN_PAGES: &str = "man-pages";

/// As [`Parser::parse`], with the two commands.
pub fn parse<P: Parser>() -> P {
    let matches = command::<P>().get_matches();
    answer::<P>(&matches);
    P::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

/// The program's own commands, and the two.
pub fn command<P: CommandFactory>() -> Command {
    let program = P::command();
    let name = program.get_name();
    let shell = Arg::new("shell").value_name("SHELL").value_parser(value_parser!(Shell));
    let completions = Command::new(COMPLETIONS)
        .about("Print completions for a shell")
        .arg(shell.required(true).help("The shell that will read them"))
        .after_help(format!("Example:\n  source <({name} {COMPLETIONS} bash)"));
    let dir = Arg::new("dir").value_name("DIR").value_parser(value_parser!(PathBuf));
    let man_pages = Command::new(MAN_PAGES)
        .about("Write a man page for each command")
        .arg(dir.required(true).help("The folder, which is made if need be"))
        .after_help(format!("Example:\n  {name} {MAN_PAGES} ~/.local/share/man/man1"));
    program.subcommands([completions, man_pages])
}

/// If one of the two was asked for, this carries it out and ends the program, as `--help` does.
pub fn answer<P: CommandFactory>(matches: &ArgMatches) {
    let outcome = match matches.subcommand() {
        Some((COMPLETIONS, own)) => print_completions(command::<P>(), own),
        Some((MAN_PAGES, own)) => write_man_pages(command::<P>(), own),
        _ => return,
    };
    if let Err(error) = &outcome {
        eprintln!("{}: {error:#}", P::command().get_name());
    }
    std::process::exit(outcome.is_err().into());
}

fn print_completions(mut program: Command, matches: &ArgMatches) -> Result<()> {
    let shell = *matches.get_one::<Shell>("shell").context("name a shell")?;
    // The generator panics on a closed pipe.
    let (name, mut script) = (program.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, &mut program, &name, &mut script);
    // For bash it spells a hyphen in the program's name in two ways, and then completes no flag.
    let script = String::from_utf8_lossy(&script)
        .replace(&name.replace('-', "__subcmd__"), &name.replace('-', "__"));
    match io::stdout().write_all(script.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot print the completions"),
    }
}

fn write_man_pages(program: Command, matches: &ArgMatches) -> Result<()> {
    let dir = matches.get_one::<PathBuf>("dir").context("name a folder")?;
    let mut program = program.disable_help_subcommand(true);
    program.build();
    let written = fs::create_dir_all(dir).and_then(|()| write_with_subcommands(&program, dir));
    written.with_context(|| format!("cannot write to {}", dir.display()))
}

fn write_with_subcommands(command: &Command, dir: &Path) -> io::Result<()> {
    let (man, mut page) = (Man::new(command.clone()), Vec::new());
    man.render(&mut page)?;
    // Filled text would be hyphenated, and no longer fit to paste.
    let page = String::from_utf8_lossy(&page).replace(".SH EXTRA\n", ".SH USAGE\n.nf\n");
    fs::write(dir.join(man.get_filename()), page)?;
    let mut shown = command.get_subcommands().filter(|own| !own.is_hide_set());
    shown.try_for_each(|own| write_with_subcommands(own, dir))
}
