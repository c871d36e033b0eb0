//! Where settings come from: a flag, else its variable, else the config file, else its default.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command};
use gpuherd_client::read_text;
use toml::{Table, Value};

use super::serve;

const DEFAULT_FILE: &str = "/etc/gpuherd/server.toml";
const FILE_FLAG: &str = "config";

/// Parses twice, since the first time only says which file there is.
pub fn parse(command: Command) -> Result<ArgMatches> {
    // Compose files and unit files often set a variable to nothing to mean "unset".
    let is_blank = |name: &std::ffi::OsStr| {
        std::env::var_os(name).is_some_and(|value| value.to_string_lossy().trim().is_empty())
    };
    let command = each_flag(command, &|flag| {
        if flag.get_env().is_some_and(is_blank) { flag.env(None) } else { flag }
    });
    let matches = command.clone().get_matches();
    let own = matches.subcommand_name().and_then(|name| command.find_subcommand(name));
    let takes_file =
        own.is_some_and(|own| own.get_arguments().any(|flag| flag.get_id() == FILE_FLAG));
    let Some(path) = takes_file.then(|| file(&matches)).flatten() else { return Ok(matches) };
    let table = read(&path)?;
    let defaults = table.iter().map(|(key, value)| Ok((key.clone(), words(key, value)?)));
    let defaults: Vec<_> =
        defaults.collect::<Result<_>>().with_context(|| format!("in {}", path.display()))?;
    let with_default = |flag: Arg| match defaults.iter().find(|(key, _)| flag.get_id() == key) {
        Some((_, words)) => flag.default_values(words.clone()),
        None => flag,
    };
    Ok(each_flag(command, &with_default).get_matches())
}

/// The parser's own report would quote the line, which may have a secret.
fn read(path: &Path) -> Result<Table> {
    let text = read_text(path)?;
    toml::from_str(&text).map_err(|error| {
        let line = text
            .bytes()
            .take(error.span().map_or(0, |span| span.start))
            .filter(|&byte| byte == b'\n')
            .count()
            + 1;
        anyhow!("in {}, line {line}: {}", path.display(), error.message())
    })
}

fn each_flag(command: Command, change: &dyn Fn(Arg) -> Arg) -> Command {
    command.mut_args(change).mut_subcommands(|command| each_flag(command, change))
}

pub fn is_typed(matches: &ArgMatches, key: &str) -> bool {
    matches
        .subcommand()
        .is_some_and(|(_, own)| own.value_source(key) == Some(ValueSource::CommandLine))
}

/// For a command that takes one. The usual file is the real server's, and so not the demo's.
fn file(matches: &ArgMatches) -> Option<PathBuf> {
    let (name, own) = matches.subcommand()?;
    let given = own.get_one::<PathBuf>(FILE_FLAG).cloned();
    given.or_else(|| {
        (name != "demo" && Path::new(DEFAULT_FILE).exists()).then(|| DEFAULT_FILE.into())
    })
}

fn settings() -> Command {
    serve::Flags::augment_args(Command::new("gpuherd"))
}

/// A value as it would stand after its flag, which must accept it.
fn words(key: &str, value: &Value) -> Result<Vec<String>> {
    let known = settings();
    let flag = known.get_arguments().find(|flag| flag.get_id() == key && key != FILE_FLAG);
    let flag =
        flag.with_context(|| format!("{key} is not a setting; `gpuherd serve --help` lists them"))?;
    let is_switch = !flag.get_action().takes_values();
    let word = |value: &Value| match value {
        Value::Boolean(on) if is_switch => Ok(on.to_string()),
        _ if is_switch => bail!("{key} is true or false, without quotes"),
        Value::String(text) => Ok(text.clone()),
        Value::Integer(number) => Ok(number.to_string()),
        _ => bail!("{key} takes text in quotes, or a whole number"),
    };
    let is_list = flag.get_value_delimiter().is_some();
    let words = match value {
        Value::Array(items) if is_list => items.iter().map(word).collect::<Result<_>>()?,
        one => vec![word(one)?],
    };
    let alone = Command::new("gpuherd")
        .arg(Arg::new("value").value_parser(flag.get_value_parser().clone()).last(true));
    for word in &words {
        ensure!(
            alone.clone().try_get_matches_from(["gpuherd", "--", word]).is_ok(),
            "{key} cannot be {word:?}; `gpuherd serve --help` says what it takes"
        );
    }
    Ok(words.into_iter().filter(|word| !word.is_empty()).collect())
}

/// The settings of `gpuherd config`, as a config file that says where each came from. Secrets are hidden.
pub fn describe(matches: &ArgMatches) -> Result<String> {
    let (path, (_, own)) = (file(matches), matches.subcommand().context("no command")?);
    let table = path.as_deref().map(read).transpose()?.unwrap_or_default();
    let mut lines = vec![path.map_or("# There is no config file.".into(), |path| {
        format!("# The config file is {}.", path.display())
    })];
    for flag in settings().get_arguments().filter(|flag| flag.get_id() != FILE_FLAG) {
        let key = flag.get_id().as_str();
        let words = Vec::from_iter(
            own.get_raw(key).into_iter().flatten().map(|word| word.to_string_lossy()),
        );
        let source = match own.value_source(key) {
            Some(ValueSource::CommandLine) => "flag".into(),
            Some(ValueSource::EnvVariable) => flag.get_env().unwrap_or_default().to_string_lossy(),
            _ if table.contains_key(key) => "file".into(),
            _ => "default".into(),
        };
        let value = match &words[..] {
            [] => {
                lines.push(format!("# {key} is not set"));
                continue;
            }
            _ if flag.is_hide_env_values_set() => {
                lines.push(format!("# {key} is set, and hidden ({source})"));
                continue;
            }
            _ if !flag.get_action().takes_values() => own.get_flag(key).to_string(),
            _ if flag.get_value_delimiter().is_some() => serde_json::to_string(&words)?,
            [word, ..] if word.parse::<u32>().is_ok() && !word.starts_with('0') || word == "0" => {
                word.to_string()
            }
            [word, ..] => serde_json::to_string(word)?,
        };
        lines.push(format!("{key} = {value}  # {source}"));
    }
    Ok(lines.join("\n"))
}
