//! The log, which has the manager's last words too.

use std::{ffi::OsString, io::IsTerminal};

use clap::ValueEnum;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, prelude::*};

/// The target of lines that are written at every level.
const FATAL: &str = "fatal";

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Log")]
pub(crate) struct Logging {
    /// How log lines are written
    #[arg(long, value_enum, default_value = "text", alias = "logging-format")]
    log_format: LogFormat,
    /// error, warn, info, debug or trace
    #[arg(long, default_value = "info", value_name = "LEVEL", overrides_with = "verbosity")]
    log_level: LevelFilter,
    /// The level as Kubernetes counts it: info up to 3, debug at 4, and trace from 5
    #[arg(long = "v", short = 'v', alias = "verbosity", value_name = "NUMBER")]
    verbosity: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Logging {
    /// A JSON log, if arguments that cannot be read as a whole ask for one.
    pub(crate) fn json_asked_in(arguments: &[OsString]) -> Option<Self> {
        let words: Vec<_> =
            arguments.iter().filter_map(|word| word.to_str()).flat_map(|word| word.split('=')).collect();
        let last = words.windows(2).rfind(|pair| matches!(pair[0], "--log-format" | "--logging-format"))?;
        (last[1] == "json").then_some(Self {
            log_format: LogFormat::Json,
            log_level: LevelFilter::ERROR,
            verbosity: None,
        })
    }

    pub(super) fn level(&self) -> LevelFilter {
        match self.verbosity {
            None => self.log_level,
            Some(0..=3) => LevelFilter::INFO,
            Some(4) => LevelFilter::DEBUG,
            Some(_) => LevelFilter::TRACE,
        }
    }

    pub(crate) fn start(&self) {
        // Libraries stay silent at every level: they log bodies and headers, and their errors reach us anyway.
        let targets = Targets::new().with_target("berth", self.level()).with_target(FATAL, LevelFilter::ERROR);
        let registry = tracing_subscriber::registry().with(targets);
        let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
        match self.log_format {
            LogFormat::Text => registry.with(layer.with_ansi(std::io::stderr().is_terminal())).init(),
            LogFormat::Json => registry.with(layer.json().flatten_event(true).with_span_list(false)).init(),
        }
        std::panic::set_hook(Box::new(|panic| Self::fatal(&panic.to_string())));
    }

    pub(crate) fn fatal(message: &str) {
        tracing::error!(target: FATAL, "{message}");
    }
}
