//! All that the commands print. Results go to standard output, and remarks to standard error.
//!
//! Names, errors and replies are other people's text, so no control character gets past this file.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, IsTerminal, Write};

use anyhow::{Context, ensure};
use comfy_table::{Table, presets};
use console::style;
use jiff::Timestamp;

use super::escape::{one_line, printable};
use super::exit::Exit;
use crate::stores::redact;

/// Ends the line.
pub(super) fn print(text: impl AsRef<str>) -> anyhow::Result<()> {
    print_part(&format!("{}\n", text.as_ref()))
}

pub(super) fn print_part(text: &str) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    match (out.write_all(printable(text).as_bytes())).and_then(|()| out.flush()) {
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => {
            Err(Exit::OutputClosed.because("the output is closed"))
        }
        written => written.context("cannot write the output"),
    }
}

/// JSON may hold DEL and the C1 controls as they are, and terminals obey those.
pub(super) fn print_json(json: &str) -> anyhow::Result<()> {
    let mut text = String::with_capacity(json.len());
    for letter in json.chars() {
        match letter {
            '\u{7f}'..='\u{9f}' => _ = write!(text, "\\u{:04x}", u32::from(letter)),
            _ => text.push(letter),
        }
    }
    print(text)
}

/// Ends the line.
pub(super) fn remark(text: impl AsRef<str>) {
    remark_part(&format!("{}\n", text.as_ref()));
}

pub(super) fn remark_part(text: &str) {
    // There is nowhere to report that standard error is closed.
    _ = write!(
        io::stderr(),
        "{}",
        style(printable(text)).dim().for_stderr()
    );
}

pub(super) fn warn(text: &str) {
    let label = style("warning:").yellow().bold().for_stderr();
    _ = writeln!(io::stderr(), "{label} {}", one_line(text));
}

pub(super) fn report(error: &anyhow::Error) {
    let label = style("error:").red().bold().for_stderr();
    let message = printable(&redact::urls_in(&format!("{error:#}")));
    _ = writeln!(io::stderr(), "{label} {message}");
}

/// Asks before a loss that cannot be undone. `--yes` skips the question, and so does a pipe.
pub(super) fn confirm(yes: bool, question: String) -> anyhow::Result<()> {
    if yes || !io::stdin().is_terminal() {
        return Ok(());
    }
    let prompt = format!("{} [y/N] ", one_line(&question));
    // Standard error may go to a file, where nobody would see the question.
    let screen = File::options().write(true).open("/dev/tty");
    if screen.and_then(|mut it| write!(it, "{prompt}")).is_err() {
        _ = write!(io::stderr(), "{prompt}");
    }
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    let is_yes = matches!(&*answer.trim().to_lowercase(), "y" | "yes");
    ensure!(is_yes, "nothing was deleted");
    Ok(())
}

/// One line a row, with no borders, so that `grep` and `awk` can read it too.
pub(super) fn table<'a, const N: usize>(
    header: impl IntoIterator<Item = &'a str>,
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let header = Vec::from_iter(header.into_iter().map(String::from));
    columns(std::iter::once(header).chain(rows.into_iter().map(Vec::from)))
}

/// A label with several values stands beside the first.
pub(super) fn fields(fields: impl IntoIterator<Item = (&'static str, Vec<String>)>) -> String {
    columns(fields.into_iter().flat_map(|(label, values)| {
        let labels = std::iter::once(label).chain(std::iter::repeat(""));
        labels.zip(values).map(|(label, it)| vec![label.into(), it])
    }))
}

fn columns(rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(rows.map(|row| row.into_iter().map(|cell| one_line(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Keeps an empty cell from shifting the columns for `awk`.
pub(super) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

pub(super) fn time(unix_seconds: i64) -> String {
    or_dash(Timestamp::from_second(unix_seconds).ok())
}
