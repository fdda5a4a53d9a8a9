//! Rotary position embeddings (RoPE): their frequencies under each kind of scaling.

use std::f64::consts::TAU;
use std::iter::zip;
use std::sync::Arc;

use super::ConfigError;
use super::fields::{Fields, Result, ensure};

#[derive(Debug)]
pub(crate) struct Rope {
    /// Radians per position, for each rotated pair of a head's elements.
    frequencies: Vec<f64>,
    /// Multiplies the cosines and sines.
    pub(super) attention_factor: f32,
    /// longrope: the original context, and the frequencies for any longer sequence.
    long: Option<(usize, Vec<f64>)>,
    /// The context that YaRN reaches, or else 0. Users add YaRN to a config without raising its
    /// `max_position_embeddings`.
    pub(super) extended_context: usize,
}

impl Rope {
    /// For a sequence within the original context, and for a longer one.
    pub(super) fn frequencies(&self) -> [Vec<f32>; 2] {
        let long = self.long.as_ref().map(|(_, long)| long);
        [&self.frequencies, long.unwrap_or(&self.frequencies)]
            .map(|set| set.iter().map(|&frequency| frequency as f32).collect())
    }

    /// Set for longrope: the longest sequence that takes the short factors.
    pub(super) fn original_context(&self) -> Option<usize> {
        self.long.as_ref().map(|&(original, _)| original)
    }

    /// How many of a head's elements it rotates.
    pub(super) fn width(&self) -> usize {
        2 * self.frequencies.len()
    }
}

/// One rope's parameters, and how its family reads them.
pub(super) struct RopeConfig {
    pub(super) parameters: Fields,
    default_theta: f64,
    /// `None` for a family that rotates whole heads, whatever `partial_rotary_factor` says.
    pub(super) default_partial_factor: Option<f64>,
    /// Overrides the parameters' own `original_max_position_embeddings`.
    pub(super) original_context: Option<usize>,
    /// The family's own values of `rope_type`, each with the usual one that it means.
    pub(super) aliases: &'static [(&'static str, &'static str)],
}

impl RopeConfig {
    /// From transformers 4's `rope_scaling`, or transformers 5's `rope_parameters`.
    pub(super) fn for_all_layers(config: &Fields) -> Result<Self> {
        let parameters = (config.object("rope_scaling")?).or(config.object("rope_parameters")?);
        Ok(Self {
            original_context: config.get("original_max_position_embeddings")?,
            ..Self::new(parameters.unwrap_or_default(), config, "rope_theta", 1e4)
        })
    }

    /// Where `parameters` has no theta, it is `config`'s `theta_field`, or else `default_theta`.
    pub(super) fn new(
        mut parameters: Fields,
        config: &Fields,
        theta_field: &str,
        default_theta: f64,
    ) -> Self {
        parameters.inherit("rope_theta", config, theta_field);
        parameters.inherit("partial_rotary_factor", config, "partial_rotary_factor");
        Self {
            parameters,
            default_theta,
            default_partial_factor: None,
            original_context: None,
            aliases: &[],
        }
    }

    fn kind(&self) -> Result<String> {
        let kind = (self.parameters.get("rope_type")?).or(self.parameters.get("type")?);
        let kind: String = kind.unwrap_or_else(|| "default".into());
        let alias = self.aliases.iter().find(|(alias, _)| *alias == kind);
        Ok(alias.map_or(kind, |&(_, usual)| usual.into()))
    }

    /// How many of a head's elements rotate. An odd number stands for the next even one, but sets
    /// the frequencies.
    fn width(&self, head_size: usize, kind: &str) -> Result<usize> {
        let factor: Option<f64> = self.parameters.get("partial_rotary_factor")?;
        let rotated =
            (self.default_partial_factor).map_or(1.0, |default| factor.unwrap_or(default));
        let width = (head_size as f64 * rotated) as usize;
        let pairs_up = kind != "yarn" || width.is_multiple_of(2);
        ensure(pairs_up && (1..=head_size).contains(&width), || {
            format!(
                "`partial_rotary_factor` gives {width} of {head_size} elements, but they must pair up"
            )
        })?;
        // transformers ignores a factor that the family does not take only in the default rope.
        ensure(
            kind == "default" || factor.is_none_or(|factor| factor == rotated),
            || {
                format!(
                    "this architecture cannot have `partial_rotary_factor` with the rope scaling `{kind}`"
                )
            },
        )?;
        Ok(width)
    }

    /// What latent attention multiplies its scores by: the square of YaRN's `mscale_all_dim` growth.
    pub(super) fn score_growth(&self) -> Result<f32> {
        let strength: f64 = self.parameters.get("mscale_all_dim")?.unwrap_or(0.0);
        if strength == 0.0 || self.kind()? == "default" {
            return Ok(1.0);
        }
        Ok(yarn_growth(self.parameters.require("factor")?, strength).powi(2) as f32)
    }

    /// `context` is the config's `max_position_embeddings`.
    pub(super) fn build(self, head_size: usize, context: usize) -> Result<Arc<Rope>> {
        let parameters = &self.parameters;
        if let Some((name, _)) = parameters.0.iter().find(|(_, value)| value.is_object()) {
            return Err(ConfigError::Unsupported(format!(
                "`rope_parameters` has settings of its own for `{name}`, but this architecture has one rope for all layers"
            )));
        }
        let original = match self.original_context {
            Some(original) => original,
            None => (parameters.get("original_max_position_embeddings")?).unwrap_or(context),
        };
        let kind = self.kind()?;
        let width = match kind.as_str() {
            // It spans the whole head, and applies `partial_rotary_factor` in its own way.
            "proportional" => head_size,
            kind => self.width(head_size, kind)?,
        };
        let theta = parameters.get("rope_theta")?.unwrap_or(self.default_theta);
        let scaling = Scaling {
            parameters,
            theta,
            width,
            original,
            context,
        };
        scaling.rope(&kind).map(Arc::new)
    }
}

fn yarn_growth(factor: f64, strength: f64) -> f64 {
    1.0 + 0.1 * strength * factor.max(1.0).ln()
}

struct Scaling<'a> {
    parameters: &'a Fields,
    theta: f64,
    /// The rotated elements of a head.
    width: usize,
    /// The context before any scaling.
    original: usize,
    context: usize,
}

impl Scaling<'_> {
    fn rope(&self, kind: &str) -> Result<Rope> {
        let frequency = |pair| self.theta.powf(-2.0 * pair as f64 / self.width as f64);
        let mut rope = Rope {
            frequencies: (0..self.width.div_ceil(2)).map(frequency).collect(),
            attention_factor: 1.0,
            long: None,
            extended_context: 0,
        };
        match kind {
            // Dynamic scaling starts past `max_position_embeddings`, where the context ends.
            "default" | "dynamic" => {}
            "linear" => {
                let factor: f64 = self.parameters.require("factor")?;
                rope.frequencies.iter_mut().for_each(|f| *f /= factor);
            }
            "proportional" => {
                let factor: f64 = self.parameters.get("factor")?.unwrap_or(1.0);
                rope.frequencies.iter_mut().for_each(|f| *f /= factor);
            }
            "llama3" => self.llama3(&mut rope)?,
            "yarn" => self.yarn(&mut rope)?,
            "longrope" => self.longrope(&mut rope)?,
            other => {
                return Err(ConfigError::Unsupported(format!(
                    "the rope scaling `{other}` is not supported; these are: linear, dynamic, llama3, yarn, longrope, proportional"
                )));
            }
        }
        let long = rope.long.iter().flat_map(|(_, long)| long);
        let are_valid = (rope.frequencies.iter().chain(long)).all(|f| f.is_finite() && *f > 0.0);
        ensure(are_valid && rope.attention_factor.is_finite(), || {
            "the rope's theta and factors must be above 0".into()
        })?;
        if kind == "proportional" {
            // Only the fastest pairs rotate.
            let share: f64 = (self.parameters.get("partial_rotary_factor")?).unwrap_or(1.0);
            let still = rope
                .frequencies
                .iter_mut()
                .skip((share * self.width as f64 / 2.0) as usize);
            still.for_each(|frequency| *frequency = 0.0);
        }
        Ok(rope)
    }

    fn factor(&self) -> Result<f64> {
        let implied = self.context as f64 / self.original as f64;
        Ok(self.parameters.get("factor")?.unwrap_or(implied))
    }

    fn attention_factor(&self, implied: f64) -> Result<f32> {
        Ok((self.parameters.get("attention_factor")?).unwrap_or(implied as f32))
    }

    /// Slows the pairs that turn few times over the original context, and keeps the fast ones.
    fn llama3(&self, rope: &mut Rope) -> Result<()> {
        let factor: f64 = self.parameters.require("factor")?;
        let low: f64 = self.parameters.require("low_freq_factor")?;
        let high: f64 = self.parameters.require("high_freq_factor")?;
        for frequency in &mut rope.frequencies {
            let turns = self.original as f64 * *frequency / TAU;
            let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
            *frequency *= kept + (1.0 - kept) / factor;
        }
        Ok(())
    }

    /// The same idea as `llama3`, with a ramp that is linear in the pair's index.
    fn yarn(&self, rope: &mut Rope) -> Result<()> {
        let (parameters, factor) = (self.parameters, self.factor()?);
        let non_zero =
            |name| Ok::<_, ConfigError>(parameters.get::<f64>(name)?.filter(|&value| value != 0.0));
        let pair_that_turns = |turns: f64| {
            self.width as f64 * (self.original as f64 / (turns * TAU)).ln()
                / (2.0 * self.theta.ln())
        };
        let mut first = pair_that_turns(non_zero("beta_fast")?.unwrap_or(32.0));
        let mut last = pair_that_turns(non_zero("beta_slow")?.unwrap_or(1.0));
        if parameters.nullable("truncate", Some(true))? == Some(true) {
            (first, last) = (first.floor(), last.ceil());
        }
        (first, last) = (first.max(0.0), last.min(self.width as f64 - 1.0));
        let span = if first == last { 0.001 } else { last - first };
        for (pair, frequency) in rope.frequencies.iter_mut().enumerate() {
            let slowed = ((pair as f64 - first) / span).clamp(0.0, 1.0);
            *frequency *= 1.0 - slowed + slowed / factor;
        }
        let growth = |strength| yarn_growth(factor, strength);
        let implied = match (non_zero("mscale")?, non_zero("mscale_all_dim")?) {
            (Some(own), Some(all)) => growth(own) / growth(all),
            _ => growth(1.0),
        };
        rope.attention_factor = self.attention_factor(implied)?;
        rope.extended_context = ((self.original as f64 * factor) as usize).min(1 << 24);
        Ok(())
    }

    fn longrope(&self, rope: &mut Rope) -> Result<()> {
        let slowed_by = |name| {
            let factors: Vec<f64> = self.parameters.require(name)?;
            ensure(factors.len() == rope.frequencies.len(), || {
                format!("`{name}` must have {} entries", rope.frequencies.len())
            })?;
            let slowed = zip(&rope.frequencies, factors).map(|(speed, factor)| speed / factor);
            Ok::<Vec<f64>, ConfigError>(slowed.collect())
        };
        let (short, long) = (slowed_by("short_factor")?, slowed_by("long_factor")?);
        (rope.frequencies, rope.long) = (short, Some((self.original, long)));
        let implied = (1.0 + self.factor()?.max(1.0).ln() / (self.original as f64).ln()).sqrt();
        rope.attention_factor = self.attention_factor(implied)?;
        Ok(())
    }
}
