//! The flags that give a profile's fields, and a profile as text.

use std::path::Path;

use anyhow::{Context, ensure};
use loraloom_chat::Profile;
use serde_json::{Map, Value, json};

use super::exit::Exit;
use super::terminal;

/// As JSON, where null clears a field.
pub(super) type Fields = Map<String, Value>;

#[derive(clap::Args)]
pub(super) struct ProfileArgs {
    /// End replies at this text, in place of the stored stops; repeat the flag for more
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    #[arg(help_heading = "Profile")]
    stop: Vec<String>,

    /// A Jinja file, or chatml, llama2, llama3, mistral, alpaca or vicuna
    #[arg(long, value_name = "FILE_OR_NAME", help_heading = "Profile")]
    chat_template: Option<String>,

    /// Any of a profile's fields, such as '{"defaults": {"temperature": 0.2}}'
    #[arg(long, value_name = "JSON_OR_FILE", help_heading = "Profile")]
    profile: Option<String>,
}

impl ProfileArgs {
    /// `None` if no flag is given.
    pub(super) fn fields(&self) -> anyhow::Result<Option<Fields>> {
        let mut fields = match &self.profile {
            Some(text) => read_fields(text)
                .map_err(|cause| Exit::Usage.because(format!("cannot read --profile: {cause}")))?,
            None => Fields::new(),
        };
        if !self.stop.is_empty() {
            add_field(&mut fields, "stop", json!(self.stop))?;
        }
        if let Some(template) = &self.chat_template {
            let template = read_template(template)?;
            add_field(&mut fields, "chat_template", template.into())?;
        }
        Ok((self.profile.is_some() || !fields.is_empty()).then_some(fields))
    }
}

#[derive(clap::Args)]
pub(super) struct ProfileEditArgs {
    /// Also end replies at this text; repeat the flag for more
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    #[arg(help_heading = "Profile")]
    add_stop: Vec<String>,

    #[command(flatten)]
    given: ProfileArgs,

    /// Remove this field, such as `stop`; repeat the flag for more
    #[arg(long, value_name = "FIELD", help_heading = "Profile")]
    clear: Vec<String>,
}

impl ProfileEditArgs {
    /// The fields to lay over `profile`.
    pub(super) fn changes(&self, profile: &Value) -> anyhow::Result<Fields> {
        let mut fields = self.given.fields()?.unwrap_or_default();
        if !self.add_stop.is_empty() {
            let mut stops = profile["stop"].as_array().cloned().unwrap_or_default();
            for stop in self.add_stop.iter().map(|text| json!(text)) {
                if !stops.contains(&stop) {
                    stops.push(stop);
                }
            }
            add_field(&mut fields, "stop", stops.into())?;
        }
        for field in &self.clear {
            add_field(&mut fields, field, Value::Null)?;
        }
        Ok(fields)
    }
}

pub(super) fn add_field(fields: &mut Fields, name: &str, value: Value) -> anyhow::Result<()> {
    match fields.insert(name.into(), value) {
        Some(_) => Err(Exit::Usage.because(format!("two flags set `{name}`; remove one"))),
        None => Ok(()),
    }
}

fn read_fields(json_or_file: &str) -> anyhow::Result<Fields> {
    let json = match json_or_file.trim_start().starts_with('{') {
        true => json_or_file.into(),
        false => read_text(json_or_file)?,
    };
    // JSON alone would drop the first of two equal keys.
    serde_json::from_str::<Profile>(&json)?;
    Ok(serde_json::from_str(&json)?)
}

/// If there is no such file, the text is passed on as the name of a built-in template.
pub(super) fn read_template(file_or_name: &str) -> anyhow::Result<String> {
    if !Path::new(file_or_name).exists() {
        return Ok(file_or_name.into());
    }
    read_text(file_or_name).with_context(|| format!("cannot read --chat-template {file_or_name}"))
}

fn read_text(file: &str) -> anyhow::Result<String> {
    let bytes = std::fs::read(file)?;
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_damaged, "it is not UTF-8 text; save it as UTF-8");
    Ok(text.into_owned())
}

/// Warns, after `lead`, of the fields, list items and keys that `old` has and `new` lacks.
pub(super) fn warn_of_losses(lead: &str, old: &Fields, new: &Fields) {
    let mut lost = Vec::new();
    for (name, value) in old {
        let kept = new.get(name).unwrap_or(&Value::Null);
        match value {
            Value::Array(items) if !items.is_empty() => {
                let is_kept = |item| kept.as_array().is_some_and(|kept| kept.contains(item));
                let items = items.iter().filter(|&item| !is_kept(item));
                lost.extend(items.map(|item| match name.as_str() {
                    "stop" => format!("the stop {item}"),
                    _ => format!("{item} in `{name}`"),
                }));
            }
            Value::Object(fields) => {
                let keys = fields.keys().filter(|key| kept[key.as_str()].is_null());
                lost.extend(keys.map(|key| format!("`{name}.{key}`")));
            }
            _ if kept.is_null() => lost.push(format!("`{name}`")),
            _ => {}
        }
    }
    if !lost.is_empty() {
        terminal::warn(&format!("{lead}: {}", lost.join(", ")));
    }
}

/// One line a field.
pub(super) fn describe(profile: &Fields) -> Vec<String> {
    let line = |(name, value): (&String, &Value)| match value.as_str() {
        Some(jinja) if jinja.contains('{') => format!("{name}: {} bytes of Jinja", jinja.len()),
        _ => format!("{name}: {value}"),
    };
    profile.iter().map(line).collect()
}

/// The fields' names, as one cell of a table.
pub(super) fn summarise(profile: &Fields) -> Option<String> {
    let names: Vec<_> = profile.keys().map(String::as_str).collect();
    (!names.is_empty()).then(|| names.join(","))
}
