//! The config file, secrets in files, and the schema's version.

use std::fs;

use gpuherd_tests::{ADMIN_TOKEN, Api, Program, Running, Server};
use nix::sys::signal::Signal;

fn config(file: &str, variables: &[(&str, &str)], flags: &[&str]) -> (bool, String) {
    let path = tempfile::NamedTempFile::new().unwrap();
    fs::write(&path, file).unwrap();
    let mut command = Program::Server.command();
    let output = command
        .arg("config")
        .arg("--config")
        .arg(path.path())
        .args(flags)
        .envs(variables.iter().copied())
        .env("HOME", "/nowhere")
        .output()
        .unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file_and_no_secret_is_printed() {
    let file = "\u{feff}drain_seconds = 1\r\nsample_retention_days = 3\nrollup_retention_days = 9\nopen_sign_up = true\n\
                database_url = 'postgres://u:hunter2@db/x'\noidc_scopes = ['a', 'b']";
    let variables = [
        ("GPUHERD_DRAIN_SECONDS", "2"),
        ("GPUHERD_SAMPLE_RETENTION_DAYS", "4"),
        ("GPUHERD_ROLLUP_RETENTION_DAYS", ""),
        ("GPUHERD_METRICS_TOKEN", ADMIN_TOKEN),
    ];
    let (is_fine, text) = config(file, &variables, &["--drain-seconds", "3"]);
    for line in [
        "drain_seconds = 3  # flag",
        "sample_retention_days = 4  # GPUHERD_SAMPLE_RETENTION_DAYS",
        "rollup_retention_days = 9  # file",
        "open_sign_up = true  # file",
        "# database_url is set, and hidden (file)",
    ] {
        assert!(is_fine && text.contains(line), "{line} is not in {text}");
    }
    assert!(!text.contains("hunter2") && !text.contains(ADMIN_TOKEN));
    assert!(config(&text, &[], &[]).0, "what it prints is a config file");

    for (file, words) in [
        ("lissen = 'a'", "lissen is not a setting"),
        ("sample_retention_days = 1", "sample_retention_days cannot be \"1\""),
        ("tls_generate = 'yes'", "true or false"),
        ("listen = ['a']", "listen takes text"),
        ("listen = '0.0.0.0:1'", "--tls-generate"),
        ("metrics_token = 'short'", "32 or more"),
        ("metrics_token_file = '/dev/null'", "is empty"),
        ("smtp_url = 'a'\nsmtp_url_file = 'b'", "both set"),
        ("oidc_issuer = 'http://idp.example'\noidc_client_id = 'a'", "https://"),
        ("listen = 'a'\nmetrics_token = hunter2", "line 2"),
    ] {
        let (is_fine, text) = config(file, &[], &[]);
        assert!(!is_fine && text.contains(words) && !text.contains("hunter2"), "{file}: {text}");
    }
}

#[test]
fn secrets_come_from_files_and_health_follows_the_server() {
    let (first, dir) = (Server::start(&["serve"]), tempfile::tempdir().unwrap());
    let file = |name: &str, text: &str| {
        fs::write(dir.path().join(name), format!("{text}\n")).unwrap();
        dir.path().join(name)
    };
    first.select("CREATE DATABASE second");
    let command = |arguments: &[&str]| {
        let mut command = Program::Server.command();
        command
            .args(arguments)
            .env("GPUHERD_TLS_GENERATE", "1")
            .env("GPUHERD_DATA_DIR", dir.path());
        command.env(
            "DATABASE_URL_FILE",
            file(
                "url",
                &Server::database_url_in(first.data_dir()).replace("/postgres?", "/second?"),
            ),
        );
        command.env("GPUHERD_BOOTSTRAP_TOKEN_FILE", file("token", &"f".repeat(32)));
        command
    };
    assert!(command(&["migrate"]).output().unwrap().stdout.starts_with(b"The database was empty"));
    let mut second = Running::start(&mut command(&["serve", "--listen", "127.0.0.1:0"]));
    let url = second.printed_after("listening on ");
    Api::new(&url, Some(&fs::read(dir.path().join("ca.pem")).unwrap()))
        .with_token(Some(&"f".repeat(32)))
        .get("/api/v1/tokens")
        .json();
    let is_healthy = || {
        command(&["health", "--listen", &url["https://".len()..]])
            .output()
            .unwrap()
            .status
            .success()
    };
    assert!(is_healthy());
    second.stop(Signal::SIGTERM);
    assert!(!is_healthy());
}

#[test]
fn a_server_older_than_its_database_refuses_to_start() {
    let server = Server::start(&["serve"]);
    assert!(server.operate(&["migrate"]).unwrap().contains("already"));
    server.select(
        "INSERT INTO _sqlx_migrations VALUES (9999, 'later', now(), true, '', 0) RETURNING ''",
    );
    for arguments in [
        &["serve", "--listen", "127.0.0.1:0"][..],
        &["migrate"],
        &["backup", "-"],
        &["organisations"],
    ] {
        let output = Program::Server
            .command()
            .args(arguments)
            .env("HOME", "/nowhere")
            .env("DATABASE_URL", Server::database_url_in(server.data_dir()))
            .output()
            .unwrap();
        let why = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success()
                && why.contains("from a newer gpuherd")
                && why.contains("9999"),
            "{why}"
        );
    }
}
