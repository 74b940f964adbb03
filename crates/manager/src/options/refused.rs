//! Flags that other providers have and that Berth could not honour. To ignore one would hide that it does nothing.

use std::ffi::OsString;

fn reason_against(flag: &str) -> Option<&'static str> {
    Some(match flag {
        "webhook-port" | "webhook-host" | "webhook-cert-dir" | "webhook-cert-name" | "webhook-key-name" => {
            "Berth has no webhook, since the API server validates its objects"
        }
        "profiler-address" | "contention-profiling" => "Berth is not written in Go, and has no pprof",
        "metrics-bind-addr" | "metrics-bind-address" | "metrics-addr" => {
            "the metrics are served at --diagnostics-address, and to anyone only with --insecure-diagnostics"
        }
        "kube-api-qps" | "kube-api-burst" => {
            "Berth limits its requests under way and not their rate, which API Priority and Fairness can do"
        }
        "tls-min-version" | "tls-cipher-suites" | "tls-curve-preferences" => {
            "Berth serves TLS 1.2 and 1.3, with a fixed set of modern ciphers"
        }
        _ if flag == "max-concurrent-reconciles" || flag.ends_with("-concurrency") => {
            "each tenant has a limit of its own, so that one whose servers hang cannot use up a common one"
        }
        _ => return None,
    })
}

pub(super) fn check(arguments: &[OsString]) -> Result<(), String> {
    for flag in arguments.iter().filter_map(|argument| argument.to_str()?.strip_prefix("--")?.split('=').next()) {
        if let Some(reason) = reason_against(flag) {
            return Err(format!("remove --{flag}: {reason}"));
        }
    }
    Ok(())
}
