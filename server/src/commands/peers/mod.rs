//! Rewrites a launch command of vLLM's or LoRAX's into the flags of `loraloom serve`.
//!
//! This runs before clap, so that `--help` lists only the flags that do something here.

mod flags;
mod stored_format;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::ffi::OsString;
use std::iter::Peekable;
use std::vec::IntoIter;

use loraloom_engine::Quantization;
use serde::Deserialize;
use serde_json::{Map, Value};

use flags::Rule;
pub(super) use stored_format::StoredFormat;

pub(super) const HELP: &str = "The model may also be the positional argument. The common flags of \
    `vllm serve` and `lorax-launcher` are understood; docs/reference/compatibility.md lists them.";

/// What follows `serve` on a command line, in this server's own flags.
#[derive(Debug, Default)]
pub(super) struct Translation {
    pub(super) words: Vec<OsString>,
    /// One line for each flag that was accepted and has no effect.
    pub(super) notes: Vec<String>,
    pub(super) hub_variables: HashMap<&'static str, String>,
    pub(super) stored_formats: Vec<StoredFormat>,
    /// LoRAX's `--sharded`.
    is_sharded: Option<bool>,
}

type Words = Peekable<IntoIter<OsString>>;

/// Whatever is unknown here is passed on, for clap to refuse.
pub(super) fn translate(
    serve: &clap::Command,
    words: Vec<OsString>,
) -> Result<Translation, String> {
    let mut translation = Translation::default();
    let mut words = words.into_iter().peekable();
    while let Some(word) = words.next() {
        let Some(flag) = word.to_str().filter(|word| word.starts_with('-')) else {
            match word.as_encoded_bytes().starts_with(b"-") {
                true => translation.words.push(word),
                false => translation.push("--model", word),
            }
            continue;
        };
        let (name, attached) = match flag.split_once('=') {
            Some((name, value)) => (name, Some(OsString::from(value))),
            None => (flag, None),
        };
        let name = name.replace('_', "-");
        if let Some(own) = own_flag(serve, &name) {
            let count = own.get_num_args().map_or(0, |range| range.max_values());
            let takes_dashes = own.is_allow_hyphen_values_set();
            let values = take_values(attached, &mut words, count, takes_dashes);
            translation.add_own(serve, &name, values)?;
        } else if let Some(rule) = flags::rule(&name) {
            let values = take_values(attached, &mut words, rule.most_values(), false);
            translation.add_peer(serve, &name, rule, values)?;
        } else {
            translation.words.push(word);
        }
    }
    translation.settle_shards()?;
    Ok(translation)
}

fn own_flag<'a>(serve: &'a clap::Command, name: &str) -> Option<&'a clap::Arg> {
    let long = name.strip_prefix("--")?;
    serve.get_arguments().find(|flag| {
        flag.get_long() == Some(long) || flag.get_all_aliases().unwrap_or_default().contains(&long)
    })
}

fn take_values(
    attached: Option<OsString>,
    words: &mut Words,
    count: usize,
    takes_dashes: bool,
) -> Vec<OsString> {
    if let Some(value) = attached {
        return vec![value];
    }
    let is_value = |word: &OsString| match word.as_encoded_bytes() {
        [b'-', next, ..] => next.is_ascii_digit() || (takes_dashes && count == 1),
        _ => true,
    };
    let values = std::iter::from_fn(|| words.next_if(is_value));
    values.take(count).collect()
}

impl Translation {
    /// vLLM's variable, which its flag overrides.
    pub(super) fn add_api_key(&mut self, key: Option<OsString>) {
        let is_flag = |word: &OsString| word.as_encoded_bytes().starts_with(b"--api-key");
        if let Some(key) = key.filter(|key| !key.is_empty() && !self.words.iter().any(is_flag)) {
            self.push("--api-key", key);
        }
    }

    /// Joined, so that clap cannot take the value for a flag.
    fn push(&mut self, name: &str, value: OsString) {
        let mut word = OsString::from(format!("{name}="));
        word.push(value);
        self.words.push(word);
    }

    fn add_own(
        &mut self,
        serve: &clap::Command,
        name: &str,
        values: Vec<OsString>,
    ) -> Result<(), String> {
        if values.is_empty() {
            // Several flags may stand for one switch, and clap takes it only once.
            self.words.retain(|word| word != name);
            self.words.push(name.into());
        }
        // argparse lets a later flag replace an earlier one, and launch scripts rely on that.
        let is_single = |flag: &clap::Arg| matches!(flag.get_action(), clap::ArgAction::Set);
        if own_flag(serve, name).is_some_and(is_single) {
            let prefix = format!("{name}=");
            self.words
                .retain(|word| !word.as_encoded_bytes().starts_with(prefix.as_bytes()));
        }
        for value in values {
            let value = match (name, value.to_str()) {
                ("--max-model-len", Some("auto" | "-1")) => continue,
                ("--max-model-len" | "--max-num-batched-tokens", Some(text)) => {
                    plain_number(text).map_or(value, |number| number.to_string().into())
                }
                // LoRAX has this flag too, with more values.
                ("--quantize", Some(text)) if text.parse::<Quantization>().is_err() => {
                    return self.add_stored_format(name, text);
                }
                ("--lora-modules", Some(text)) if text.trim_start().starts_with('{') => {
                    lora_module(text)?.into()
                }
                _ => value,
            };
            self.push(name, value);
        }
        Ok(())
    }

    fn add_peer(
        &mut self,
        serve: &clap::Command,
        name: &str,
        rule: Rule,
        values: Vec<OsString>,
    ) -> Result<(), String> {
        let value = values.first().map(|value| value.to_string_lossy());
        let note = match (rule, value) {
            (Rule::Refused(why), _) => return Err(format!("{name} cannot be honoured: {why}")),
            (Rule::Switch(_) | Rule::Sets(..), Some(_)) => {
                return Err(format!("{name} takes no value"));
            }
            (Rule::Sets(own, value), None) => return self.add_own(serve, own, vec![value.into()]),
            (Rule::Switch(why), None) => why,
            (_, None) => return Err(format!("{name} needs a value")),
            (Rule::Variable(variable), Some(value)) => {
                self.hub_variables.insert(variable, value.into());
                return Ok(());
            }
            (Rule::Renamed(own), Some(_)) => return self.add_own(serve, own, values),
            (Rule::Module, Some(id)) => {
                return self.add_own(serve, "--lora-modules", vec![format!("{id}={id}").into()]);
            }
            (Rule::Bytes(own), Some(text)) => {
                let bytes = plain_number(&text).map_or(text.into(), |bytes| bytes.to_string());
                return self.add_own(serve, own, vec![bytes.into()]);
            }
            (Rule::Settings(name), Some(json)) => return self.add_settings(serve, name, &json),
            (Rule::DraftMethod, Some(method)) => {
                if !["ngram", "[ngram]", "ngram_gpu"].contains(&&*method) {
                    return Err(format!(
                        "{name} {method} cannot be honoured: drafts come only from prompt lookup; \
                         use ngram, or --speculate"
                    ));
                }
                return self.add_own(serve, "--speculate", Vec::new());
            }
            (Rule::DraftLength, Some(count)) => match count.parse::<usize>() {
                Ok(0) => return Ok(()),
                Ok(_) => {
                    let why = flags::OWN_DRAFTS;
                    self.notes
                        .push(format!("{name}'s count has no effect: {why}"));
                    return self.add_own(serve, "--speculate", Vec::new());
                }
                Err(_) => return Err(format!("{name} takes a count, not {count}")),
            },
            // vLLM's way to write that a flag is not set.
            (Rule::Quantization, Some(format)) if format == "None" => return Ok(()),
            (Rule::Quantization, Some(format)) if format.parse::<Quantization>().is_ok() => {
                return self.add_own(serve, "--quantize", values);
            }
            (Rule::LoadFormat, Some(format)) if format != "bitsandbytes" => {
                return self.add_peer(serve, name, flags::FILE_FORMATS, values);
            }
            (Rule::Quantization | Rule::LoadFormat, Some(format)) => {
                return self.add_stored_format(name, &format);
            }
            (Rule::Sharded, Some(text)) => {
                let invalid = |_| format!("{name} takes true or false, not {text}");
                self.is_sharded = Some(text.parse().map_err(invalid)?);
                return Ok(());
            }
            (Rule::Only(accepted, why), Some(value)) if !accepted.contains(&&*value) => {
                return Err(format!(
                    "{name} {value} cannot be honoured: {why}; leave it out, or use {}",
                    accepted.join(" or ")
                ));
            }
            (Rule::Value(why) | Rule::List(why) | Rule::Only(_, why), Some(_)) => why,
        };
        self.notes.push(format!("{name} has no effect: {note}"));
        Ok(())
    }

    fn add_stored_format(&mut self, name: &str, format: &str) -> Result<(), String> {
        self.stored_formats.push(StoredFormat::parse(name, format)?);
        Ok(())
    }

    /// As in LoRAX, `--sharded true` takes every GPU unless another flag gives the count.
    fn settle_shards(&mut self) -> Result<(), String> {
        const FLAG: &str = "--tensor-parallel-size";
        let mut words = self.words.iter().filter_map(|word| word.to_str());
        let count = words.find_map(|word| word.strip_prefix(FLAG)?.strip_prefix('='));
        let count = match (self.is_sharded, count) {
            (None, _) => return Ok(()),
            (Some(is_sharded), Some(count)) if is_sharded == (count != "1") => return Ok(()),
            (Some(is_sharded), Some(count)) => {
                return Err(format!(
                    "--sharded {is_sharded} contradicts a count of {count} shard(s); leave one out"
                ));
            }
            (Some(false), None) => 1,
            (Some(true), None) => match loraloom_engine::gpu_count() {
                count @ 2.. => count,
                count => {
                    return Err(format!(
                        "--sharded true takes every GPU, but this process sees {count}; leave it \
                         out, or add --num-shard"
                    ));
                }
            },
        };
        self.push(FLAG, count.to_string().into());
        Ok(())
    }

    fn add_settings(
        &mut self,
        serve: &clap::Command,
        name: &str,
        json: &str,
    ) -> Result<(), String> {
        let settings: Map<String, Value> = serde_json::from_str(json)
            .map_err(|cause| format!("{name} must be a JSON object: {cause}"))?;
        for (key, value) in settings.into_iter().filter(|(_, value)| !value.is_null()) {
            let name = format!("{name}.{}", key.replace('_', "-"));
            let rule = flags::rule(&name).expect("every key has a rule");
            let value = value.as_str().map_or_else(|| value.to_string(), Into::into);
            self.add_peer(serve, &name, rule, vec![value.into()])?;
        }
        Ok(())
    }
}

/// vLLM's `8k` is 8000 and its `8K` is 8192.
fn plain_number(text: &str) -> Option<u64> {
    let (digits, suffix) = text.split_at_checked(text.len().checked_sub(1)?)?;
    if let Some(power) = "KMGT".find(suffix) {
        let number: u64 = digits.parse().ok()?;
        return number.checked_mul(1024 << (10 * power));
    }
    let factor = 1000_f64.powi("kmgt".find(suffix)? as i32 + 1);
    let is_plain = digits.chars().all(|c| c.is_ascii_digit() || c == '.');
    let number = digits.parse::<f64>().ok().filter(|_| is_plain)?;
    Some((number * factor) as u64)
}

/// `NAME=PATH`, from vLLM's JSON form.
fn lora_module(json: &str) -> Result<String, String> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Module {
        name: String,
        path: String,
        /// vLLM only shows it, as the adapter's `parent`.
        #[serde(rename = "base_model_name")]
        _base_model_name: Option<String>,
    }

    let Module { name, path, .. } = serde_json::from_str(json)
        .map_err(|cause| format!("cannot read --lora-modules {json}: {cause}"))?;
    if name.contains('=') {
        return Err(format!("--lora-modules: the name {name:?} cannot hold `=`"));
    }
    Ok(format!("{name}={path}"))
}
