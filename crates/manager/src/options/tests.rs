use tracing::level_filters::LevelFilter;

use super::*;

const SHIPPED: &str = "--leader-elect --health-addr=:9440 --diagnostics-address=:8443 --diagnostics-ip=127.0.0.7";

fn read(flags: &str) -> Result<Options, String> {
    let words = ["berth-manager"].into_iter().chain(SHIPPED.split(' ')).chain(flags.split_whitespace());
    Options::read(&Vec::from_iter(words.map(OsString::from))).map_err(|error| error.to_string())
}

#[test]
fn the_metrics_are_open_only_when_that_is_asked_for() {
    for (flags, guarded, open) in [
        ("", "127.0.0.7:8443", ""),
        ("--insecure-diagnostics=false", "127.0.0.7:8443", ""),
        ("--diagnostics-address=[::1]:1", "[::1]:1", ""),
        ("--diagnostics-address=0 --insecure-diagnostics", "", ""),
        ("--insecure-diagnostics=true", "", "127.0.0.7:8443"),
        ("--insecure-diagnostics --diagnostics-address localhost:8080", "", "127.0.0.1:8080"),
        ("--diagnostics-port=8080", "127.0.0.7:8443", "127.0.0.7:8080"),
    ] {
        let addresses = read(flags).unwrap().addresses;
        assert_eq!(addresses.guarded_metrics(), guarded.parse().ok(), "{flags}");
        assert_eq!(addresses.open_metrics(), Vec::from_iter(open.parse().ok()), "{flags}");
        assert_eq!(addresses.probes(), "127.0.0.7:9440".parse().ok(), "{flags}");
    }
}

#[test]
fn the_operators_flags_overrule_the_deployments() {
    assert!(read("--leader-elect=true").unwrap().election.leader_elect);
    assert!(!read("--leader-elect=false").unwrap().election.leader_elect);
    assert_eq!(read("--sync-period=600s").unwrap().sync_period, Some(Duration::from_secs(600)));
    for (flags, level) in [
        ("--v=0", LevelFilter::INFO),
        ("--log-level=warn --v=4", LevelFilter::DEBUG),
        ("-v 9", LevelFilter::TRACE),
        ("--v=9 --log-level=warn", LevelFilter::WARN),
    ] {
        assert_eq!(read(flags).unwrap().logging.level(), level, "{flags}");
    }
    for (flags, lease) in
        [("", ("own", "usual")), ("--leader-election-id=b", ("own", "b")), ("--leader-election-id=a/b", ("a", "b"))]
    {
        assert_eq!(read(flags).unwrap().election.lease("own", "usual"), lease);
    }
    let flags = "--leader-elect-lease-duration=60s --leader-elect-renew-deadline=40s --leader-elect-retry-period=5s";
    let times = read(flags).unwrap().election.times();
    assert_eq!([times.lease, times.tenure, times.retry].map(|time| time.as_secs()), [60, 40, 5]);
}

#[test]
fn what_cannot_be_honoured_is_refused_with_the_reason() {
    for (flags, words) in [
        ("--webhook-port=9443", "remove --webhook-port: Berth has no webhook"),
        ("--profiler-address localhost:6060", "no pprof"),
        ("--metrics-bind-addr=:8080", "--insecure-diagnostics"),
        ("--berthmachine-concurrency=5", "remove --berthmachine-concurrency: each tenant"),
        ("--max-concurrent-reconciles=5", "each tenant"),
        ("--leader-elect-renew-deadline=15s", "two managers could write at once"),
        ("--leader-elect-retry-period=10s", "never be renewed"),
        ("--sync-period=0s", "longer than 0s"),
        ("--health-addr=9440", "write it like :8443"),
    ] {
        let refusal = read(flags).unwrap_err();
        assert!(refusal.contains(words), "{flags}: {refusal}");
    }
}
