//! Reads the kinds of setting that several formats have.

use fancy_regex::{Regex, RegexBuilder};

use crate::excerpt;
use crate::model::ConfigError;
use crate::model::fields::{Fields, Result, ensure};
use crate::model::unsupported::is_on;

/// Tools record many options that only steer their search for good codes, so a field that is not
/// read is accepted. One with any of these words in its name changes what the codes mean.
const FEATURE_WORDS: [&str; 10] = [
    "adapter",
    "codebook",
    "hadamard",
    "permutation",
    "rotate",
    "rotation",
    "sparse",
    "sparsity",
    "transform",
    "transforms",
];

pub(super) fn refuse_unknown_features(settings: &Fields) -> Result<()> {
    let is_feature = |field: &str| field.split('_').any(|word| FEATURE_WORDS.contains(&word));
    match (settings.0.iter()).find(|(field, value)| is_feature(field) && is_on(value)) {
        Some((field, _)) => Err(unsupported_field(field)),
        None => Ok(()),
    }
}

pub(super) fn unsupported_field(field: &str) -> ConfigError {
    ConfigError::Quantized(format!("`{}` is not supported", excerpt(field)))
}

pub(super) fn unsupported(field: &str, value: impl ToString, supported: &[&str]) -> ConfigError {
    let (value, supported) = (excerpt(value), supported.join(", "));
    ConfigError::Quantized(format!(
        "`{field}: {value}` is not supported (only {supported})"
    ))
}

/// The one of `choices` that `field` names, if it is set.
pub(super) fn choice(
    settings: &Fields,
    field: &str,
    choices: &[&'static str],
) -> Result<Option<&'static str>> {
    let Some(value) = settings.get::<String>(field)? else {
        return Ok(None);
    };
    match choices.iter().find(|it| it.eq_ignore_ascii_case(&value)) {
        Some(&found) => Ok(Some(found)),
        None => Err(unsupported(field, value, choices)),
    }
}

/// A group that is wider than any row.
pub(super) const WHOLE_ROW: usize = 1 << 24;

/// The inputs that share a scale, where -1 stands for all.
pub(super) fn group_size(settings: &Fields, field: &str) -> Result<Option<usize>> {
    match settings.get::<i64>(field)? {
        Some(-1) => Ok(Some(WHOLE_ROW)),
        _ => settings.optional_size(field),
    }
}

/// The outputs and the inputs that share a scale.
pub(super) fn block_size(settings: &Fields, field: &str) -> Result<Option<[usize; 2]>> {
    let block: Option<[usize; 2]> = settings.get(field)?;
    ensure(block.is_none_or(|block| !block.contains(&0)), || {
        format!("`{field}` cannot hold 0")
    })?;
    Ok(block)
}

/// A regex that must match at the start of a module's name, as with Python's `re.match`.
#[derive(Debug)]
pub(super) struct Pattern(Regex);

impl Pattern {
    pub(super) fn new(field: &str, pattern: &str) -> Result<Self> {
        let regex = RegexBuilder::new(&format!("^(?:{pattern})")).build();
        regex.map(Self).map_err(|cause| {
            let (pattern, cause) = (excerpt(pattern), excerpt(cause));
            ConfigError::Invalid(format!(
                "`{field}` has `{pattern}`, which is no regex: {cause}"
            ))
        })
    }

    /// A search that is given up counts as no match. The tensors' shapes are checked afterwards.
    pub(super) fn matches_any(&self, names: &[String]) -> bool {
        (names.iter()).any(|name| self.0.is_match(name).unwrap_or(false))
    }
}
