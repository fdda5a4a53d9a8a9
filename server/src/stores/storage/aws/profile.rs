//! A profile in AWS's shared `config` and `credentials` files.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::Variables;

/// A setting under `s3 =` is named `s3.SETTING`.
type Section = HashMap<String, String>;

pub(super) struct Profile {
    pub(super) name: String,
    settings: Section,
}

impl Profile {
    /// Only a profile that was asked for by name has to exist.
    pub(super) fn read(variables: &Variables) -> anyhow::Result<Self> {
        let named = (variables.get("AWS_PROFILE")).or(variables.get("AWS_DEFAULT_PROFILE"));
        let name = named.map_or("default", String::as_str);
        let file = |variable: &str, default| {
            expand_home(
                variables.get(variable).map_or(default, String::as_str),
                variables,
            )
        };
        let config_file = file("AWS_CONFIG_FILE", "~/.aws/config");
        let credentials_file = file("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials");
        let read = |file: &Path| match std::fs::read(file) {
            Ok(bytes) => Ok(parse(&encoding_rs::UTF_8.decode(&bytes).0)),
            // A service's user may have a home that it cannot enter.
            Err(cause) if named.is_none() || cause.kind() == ErrorKind::NotFound => {
                Ok(HashMap::new())
            }
            Err(cause) => Err(cause).with_context(|| format!("cannot read {}", file.display())),
        };
        let (mut config, mut credentials) = (read(&config_file)?, read(&credentials_file)?);
        let own = config.remove(&format!("profile {name}"));
        let own = own.or_else(|| config.remove("default").filter(|_| name == "default"));
        let sections = [own, credentials.remove(name)];
        ensure!(
            named.is_none() || sections.iter().any(Option::is_some),
            "AWS_PROFILE names `{name}`, but {} has no [profile {name}], and {} no [{name}]",
            config_file.display(),
            credentials_file.display()
        );
        let mut settings: Section = sections.into_iter().flatten().flatten().collect();
        if let Some(services) = settings.get("services") {
            let section = config.remove(&format!("services {services}"));
            let missing = || format!("{} has no [services {services}]", config_file.display());
            let section = section.with_context(missing)?;
            settings.extend(section);
        }
        let name = name.into();
        Ok(Self { name, settings })
    }

    pub(super) fn get(&self, setting: &str) -> Option<&str> {
        let value = self.settings.get(setting)?.as_str();
        (!value.is_empty()).then_some(value)
    }
}

pub(super) fn expand_home(path: &str, variables: &Variables) -> PathBuf {
    match (path.strip_prefix("~/"), variables.get("HOME")) {
        (Some(rest), Some(home)) => Path::new(home).join(rest),
        _ => path.into(),
    }
}

/// By each section's title, such as `profile work`.
fn parse(text: &str) -> HashMap<String, Section> {
    let mut sections = HashMap::<String, Section>::new();
    // The last setting that had no value, and its indentation: deeper lines belong to it.
    let (mut title, mut parent) = (String::new(), None::<(String, usize)>);
    for line in text.lines() {
        let indent = line.len() - line.trim_start().len();
        let line = without_comment(line).trim();
        if let Some((inside, _)) = line.strip_prefix('[').and_then(|it| it.split_once(']')) {
            let words = inside.split_whitespace().collect::<Vec<_>>();
            (title, parent) = (words.join(" ").replace(['"', '\''], ""), None);
            sections.entry(title.clone()).or_default();
        } else if let Some((name, value)) = line.split_once('=') {
            let (mut name, value) = (name.trim().to_ascii_lowercase(), value.trim());
            match &parent {
                Some((outer, depth)) if indent > *depth => name = format!("{outer}.{name}"),
                _ => parent = value.is_empty().then(|| (name.clone(), indent)),
            }
            (sections.entry(title.clone()).or_default()).insert(name, value.into());
        }
    }
    sections
}

/// A `#` or `;` within a word, as in a secret, starts no comment.
fn without_comment(line: &str) -> &str {
    let mut marks = line.match_indices(['#', ';']).map(|(at, _)| &line[..at]);
    let before = marks.find(|before| before.is_empty() || before.ends_with([' ', '\t']));
    before.unwrap_or(line)
}
