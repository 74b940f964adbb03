//! Everything that reaches the terminal. Users' text is made harmless here, and colour is dropped off a terminal.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    io::{self, Write},
    sync::LazyLock,
    time::Duration,
};

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use berth_api::{Warning, WarningCode};
use berth_manifest::printable;
use indicatif::{MultiProgress, ProgressBar, ProgressFinish};
use serde::Serialize;

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const BOLD: Style = PLAIN.bold();
pub(crate) const DIM: Style = PLAIN.dimmed();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default();
pub(crate) const WARNING: Style = AnsiColor::Yellow.on_default();
pub(crate) const BAD: Style = AnsiColor::Red.on_default();
pub(crate) const WIDTH: usize = 100;

/// It draws nothing unless stderr is a terminal.
static SPINNERS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Table,
    Json,
    Yaml,
}

pub(crate) fn paint(style: Style, text: &str) -> String {
    format!("{style}{}{style:#}", printable(text))
}

pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Lines of at most `width` columns, unless a word is longer.
pub(crate) fn wrap(text: &str, width: usize) -> Vec<String> {
    let options = textwrap::Options::new(width).break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::wrap(&printable(text), options).into_iter().map(String::from).collect()
}

/// Prose, wrapped, with later lines indented by `hang`.
pub(crate) fn paragraph(style: Style, text: &str, hang: usize) -> String {
    let lines: Vec<_> = wrap(text, WIDTH - hang).iter().map(|line| paint(style, line)).collect();
    lines.join(&format!("\n{:hang$}", "")) + "\n"
}

pub(crate) type Row = Vec<(Style, String)>;

/// Aligned columns with no borders, as kubectl prints them.
pub(crate) fn table(headings: &[&str], rows: impl IntoIterator<Item = Row>) -> String {
    let heading = headings.iter().map(|heading| (BOLD, (*heading).to_owned())).collect();
    let rows: Vec<Row> = std::iter::once(heading).chain(rows).collect();
    let width = |text: &str| textwrap::core::display_width(&printable(text));
    let widest = |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|(_, text)| width(text)).max();
    let widths: Vec<_> = (0..headings.len()).map(|column| widest(column).unwrap_or(0)).collect();
    let line = |row: &Row| {
        let cells = row.iter().zip(&widths).filter(|(_, width)| **width > 0);
        let padded = cells.map(|((style, text), room)| {
            let painted = if text.is_empty() { String::new() } else { paint(*style, text) };
            painted + &" ".repeat(room - width(text) + 2)
        });
        padded.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// A reader that has seen enough, such as `head`, is not an error.
pub(crate) fn print(text: &str) -> Result<()> {
    let mut stdout = anstream::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write the output"),
    }
}

/// Prints `data`, or what `for_people` makes of it.
pub(crate) fn report(format: Format, data: &impl Serialize, for_people: impl FnOnce() -> String) -> Result<()> {
    print(&serialize(format, data, for_people)?)
}

pub(crate) fn serialize(format: Format, data: &impl Serialize, for_people: impl FnOnce() -> String) -> Result<String> {
    Ok(match format {
        Format::Table => for_people(),
        Format::Yaml => serde_saphyr::to_string(data)?,
        Format::Json => {
            // JSON allows these control characters unescaped, and only inside strings.
            let json = serde_json::to_string_pretty(data)? + "\n";
            let mut safe = String::with_capacity(json.len());
            for character in json.chars() {
                match character {
                    '\u{7f}'..='\u{9f}' => safe += &format!("\\u{:04x}", u32::from(character)),
                    _ => safe.push(character),
                }
            }
            safe
        }
    })
}

pub(crate) fn warn(message: &str) {
    tell(WARNING, "warning:", message);
}

/// Progress that stays on the screen, and in a log.
pub(crate) fn announce(message: &str) {
    tell(PLAIN, "==>", message);
}

/// What was not checked or counted. Each is told once on stderr, and kept for the report.
#[derive(Default)]
pub(crate) struct Warnings {
    all: RefCell<Vec<Warning>>,
    is_quiet: bool,
}

impl Warnings {
    /// For input that is read again, and whose warnings have been told.
    pub(crate) fn quiet() -> Self {
        Self { is_quiet: true, ..Self::default() }
    }

    pub(crate) fn add(&self, warning: Warning) {
        if !self.all.borrow().contains(&warning) {
            if !self.is_quiet {
                warn(&warning.to_string());
            }
            self.all.borrow_mut().push(warning);
        }
    }

    pub(crate) fn list(&self) -> Vec<String> {
        self.all.borrow().iter().map(Warning::to_string).collect()
    }

    pub(crate) fn codes(&self) -> BTreeSet<WarningCode> {
        self.all.borrow().iter().map(|warning| warning.code).collect()
    }
}

pub(crate) fn fail(error: &anyhow::Error) {
    tell(BAD, "error:", &format!("{error:#}"));
}

fn tell(style: Style, label: &str, message: &str) {
    // If stderr is closed too, there is nobody left to tell.
    _ = SPINNERS.suspend(|| writeln!(anstream::stderr(), "{} {}", paint(style.bold(), label), printable(message)));
}

/// A spinner that lasts until it is dropped.
pub(crate) fn progress(activity: &str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_message(printable(activity)).with_finish(ProgressFinish::AndClear);
    let spinner = SPINNERS.add(spinner);
    if !SPINNERS.is_hidden() {
        spinner.enable_steady_tick(Duration::from_millis(120));
    }
    spinner
}
