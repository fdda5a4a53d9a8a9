//! A version, as text.

use serde::Deserialize;
use serde_json::Value;

use super::alias::Alias;
use crate::commands::api::{Api, read};
use crate::commands::profile::{self, Fields};
use crate::commands::terminal::{self, or_dash, time};

#[derive(Deserialize)]
pub(super) struct Version {
    name: String,
    version: i64,
    base_model: String,
    digest: String,
    rank: i64,
    profile: Fields,
    inherited: Vec<String>,
    replaced: Vec<String>,
    unloaded: bool,
    source: Option<String>,
    restores: Option<i64>,
    created_at: i64,
    /// Lists leave these two out.
    #[serde(default)]
    stops: Vec<Stop>,
    #[serde(default)]
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Stop {
    text: Option<String>,
    token_id: Option<u32>,
    source: String,
}

impl Stop {
    fn describe(&self) -> String {
        match &self.text {
            Some(text) => format!("{text:?}, from {}", self.source),
            None => format!("token {}, from {}", or_dash(self.token_id), self.source),
        }
    }
}

impl Version {
    pub(super) const HEADER: &str = "NAME VERSION RANK FILES PROFILE BASE_MODEL CREATED";

    pub(super) fn row(self) -> [String; 7] {
        let hex = crate::stores::digest::hex_part(&self.digest);
        [
            self.name,
            match self.unloaded {
                true => format!("{} (unloaded)", self.version),
                false => self.version.to_string(),
            },
            self.rank.to_string(),
            hex.chars().take(12).collect(),
            or_dash(profile::summarise(&self.profile)),
            self.base_model,
            time(self.created_at),
        ]
    }

    pub(super) fn describe(&self, aliases: &[Alias]) -> String {
        let restores = self.restores.map(|old| format!("{}/{old}", self.name));
        let state = self.unloaded.then(|| self.state());
        let aliases = aliases.iter().map(|alias| alias.describe(&self.name));
        let listed =
            |names: &[String]| Vec::from_iter((!names.is_empty()).then(|| names.join(", ")));
        terminal::fields([
            ("Version", vec![self.reference()]),
            ("State", Vec::from_iter(state)),
            ("Base model", vec![self.base_model.clone()]),
            ("Rank", vec![self.rank.to_string()]),
            ("Files", vec![self.digest.clone()]),
            ("Source", Vec::from_iter(self.source.clone())),
            ("Restores", Vec::from_iter(restores)),
            ("Created", vec![time(self.created_at)]),
            ("Aliases", aliases.collect()),
            ("Profile", profile::describe(&self.profile)),
            ("Inherited", listed(&self.inherited)),
            ("Replaced", listed(&self.replaced)),
            ("Stops", self.stops.iter().map(Stop::describe).collect()),
            ("Warnings", self.warnings.clone()),
        ])
    }

    pub(super) fn state(&self) -> String {
        match self.unloaded {
            true => format!("{} is unloaded, and its versions are kept.", self.name),
            false => format!("{} is in service, at {}.", self.name, self.reference()),
        }
    }

    fn reference(&self) -> String {
        format!("{}/{}", self.name, self.version)
    }
}

/// Shows a version that was just made, what it lost of `old`'s profile, and what to run next.
pub(super) async fn announce(api: &Api, json: &Value, old: Option<&Value>) -> anyhow::Result<()> {
    api.print(json, |version: Version| version.describe(&[]))?;
    let new: Version = read(json)?;
    if let Some(old) = old.map(read::<Version>).transpose()? {
        if new.version == old.version {
            terminal::remark("That changes nothing, so there is no new version.");
        } else {
            let lead = format!("{} lacks what {} had", new.reference(), old.reference());
            profile::warn_of_losses(&lead, &old.profile, &new.profile);
        }
    }
    api.suggest_chat(&format!("--model {}", new.reference()));
    // The version is stored by now, so a failure here must not read as if it were not.
    let aliases = api.list(&["adapters", &new.name, "aliases"]).await;
    for alias in read::<Vec<Alias>>(&aliases.unwrap_or_default().into())? {
        let (name, alias) = (&new.name, alias.name);
        let words = format!("adapter alias {name} {alias} {}", new.version);
        api.suggest_here(&format!("Move {name}@{alias} to it"), &words);
    }
    Ok(())
}
