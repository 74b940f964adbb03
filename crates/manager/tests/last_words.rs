//! A manager that cannot start says why, in the format of its log.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::process::Command;

use serde_json::Value;

fn run(flags: &str) -> (i32, String) {
    let mut manager = Command::new(env!("CARGO_BIN_EXE_berth-manager"));
    let output = manager.env_clear().arg("--kubeconfig=no-such-file").args(flags.split(' ')).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn a_fatal_error_is_one_line_of_the_log() {
    for (flags, status, words) in [
        ("--log-format=json", 1, "cannot find the management cluster"),
        ("--log-format=json --log-level=off", 1, "cannot find the management cluster"),
        ("--no-such-flag --log-format json", 2, "--no-such-flag"),
        ("--logging-format=json --webhook-port=9443", 2, "Berth has no webhook"),
    ] {
        let (code, log) = run(flags);
        let line: Value = serde_json::from_str(&log).unwrap_or_else(|_| panic!("{flags}: {log}"));
        assert_eq!((code, line["level"].as_str()), (status, Some("ERROR")), "{flags}");
        assert!(line["message"].as_str().unwrap().contains(words), "{flags}: {log}");

        let (code, log) = run(&format!("{flags} --log-format=text"));
        assert!(code == status && log.contains(words) && !log.starts_with('{'), "{flags}: {log}");
    }
}
