//! `gptq`: a word has one output's codes for neighbouring inputs, and `g_idx` each input's group.

use std::ops::Range;

use loraloom_kernels::{Code, HostMatrix};
use safetensors::Dtype;
use serde_json::{Map, Value};

use super::by_input::{GroupTables, columns_as_rows, read_words};
use super::names::Spelling;
use super::parts::INTEGERS;
use super::settings::{
    Pattern, choice, group_size, refuse_unknown_features, unsupported, unsupported_field,
};
use super::{Encoding, Format, Packed, Part, Parts};
use crate::files::{TensorFiles, TensorInfo};
use crate::model::fields::{self, Fields};
use crate::model::{CheckpointError, Layout, LoadError};

pub(super) const SPELLINGS: &[Spelling] = &[
    (Part::Codes, ".qweight", ".weight"),
    (Part::Scales, ".scales", ".weight"),
    (Part::Zeros, ".qzeros", ".weight"),
    (Part::GroupNumbers, ".g_idx", ".weight"),
];

/// What an entry of `dynamic` keeps of the usual settings, unless it has its own.
const INHERITED: [&str; 7] = [
    "bits",
    "group_size",
    "desc_act",
    "static_groups",
    "sym",
    "checkpoint_format",
    "format",
];

#[derive(Debug)]
pub(super) struct Gptq {
    usual: Settings,
    /// From `dynamic`. The first that matches a module applies to it.
    overrides: Vec<(Pattern, Settings)>,
}

#[derive(Debug, Clone, Copy)]
struct Settings {
    code: Code,
    group: usize,
    is_activation_order: bool,
    zeros: Zeros,
}

/// How zero points are stored.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Zeros {
    /// All are the middle code. Tools store that as it is or less one, whatever format they name.
    Symmetric,
    AsTheyAre,
    /// Each less one, so that 0 becomes the highest code.
    LessOne,
    /// The same, but 0 also borrows from the next zero point in its word.
    LessOneWithBorrow,
}

impl Gptq {
    pub(super) fn read(settings: &Fields) -> fields::Result<Self> {
        let borrows = is_by_gptqmodel(settings);
        let (usual, mut overrides) = (Settings::read(settings, borrows)?, Vec::new());
        let dynamic: Option<Map<String, Value>> = settings.get("dynamic")?;
        for (key, changes) in dynamic.unwrap_or_default() {
            // Such a module is left in floats, which its tensors show.
            if key.starts_with("-:") {
                continue;
            }
            let pattern = Pattern::new("dynamic", key.strip_prefix("+:").unwrap_or(&key))?;
            let mut changed = Fields(changes.as_object().cloned().unwrap_or_default());
            refuse_unknown_features(&changed)?;
            for field in INHERITED {
                changed.inherit(field, settings, field);
            }
            overrides.push((pattern, Settings::read(&changed, borrows)?));
        }
        Ok(Self { usual, overrides })
    }
}

impl Settings {
    /// The checkpoint's tool `borrows` between the zero points in a word.
    fn read(settings: &Fields, borrows: bool) -> fields::Result<Self> {
        let format = |field| choice(settings, field, &["gptq", "gptq_v2"]);
        let format = format("checkpoint_format")?.or(format("format")?);
        choice(settings, "pack_dtype", &["int32"])?;
        if settings.flag("is_marlin_format")? {
            return Err(unsupported_field("is_marlin_format"));
        }
        Ok(Self {
            code: match settings.require::<f64>("bits")? {
                4.0 => Code::Int4,
                8.0 => Code::Int8,
                bits => return Err(unsupported("bits", bits, &["4", "8"])),
            },
            group: group_size(settings, "group_size")?.unwrap_or(128),
            is_activation_order: settings.flag("desc_act")? && !settings.flag("static_groups")?,
            zeros: match format {
                _ if settings.flag("sym")? => Zeros::Symmetric,
                Some("gptq_v2") => Zeros::AsTheyAre,
                _ if borrows => Zeros::LessOneWithBorrow,
                _ => Zeros::LessOne,
            },
        })
    }
}

/// GPTQModel takes one from all the zero points in a word with a single subtraction.
fn is_by_gptqmodel(settings: &Fields) -> bool {
    let tools = settings
        .0
        .get("meta")
        .and_then(|meta| meta.get("quantizer"));
    tools.is_some_and(|tools| tools.to_string().contains("gptqmodel:"))
}

impl Format for Gptq {
    fn open(&self, parts: &mut Parts) -> Result<Box<dyn Packed>, CheckpointError> {
        // GPTQModel packs an embedding's tokens as if they were inputs. A tied model's table may
        // also be stored as its head, which is packed like any linear layer.
        let stored = parts.peek(Part::Codes).expect("names are checked first");
        if parts.is_embedding && !stored.name.contains(Layout::HEAD) {
            let (tensor, feature) = (stored.name.clone(), "is an embedding in GPTQ's format");
            return Err(CheckpointError::Unsupported { tensor, feature });
        }
        let names = parts.module_names();
        let changed = self.overrides.iter().find(|it| it.0.matches_any(&names));
        let settings = changed.map_or(self.usual, |&(_, settings)| settings);
        let inputs = parts.inputs;
        let shape = [(inputs * settings.code.bits()).div_ceil(32), parts.rows()];
        Ok(Box::new(Weight {
            settings,
            codes: parts.take(Part::Codes, &[Dtype::I32], &shape)?,
            tables: GroupTables::take(parts, settings.code, settings.group)?,
            group_numbers: match settings.is_activation_order && settings.group < inputs {
                true => Some(parts.take(Part::GroupNumbers, INTEGERS, &[inputs])?),
                false => parts.take_if_stored(Part::GroupNumbers, INTEGERS, &[inputs])?,
            },
        }))
    }
}

struct Weight {
    settings: Settings,
    codes: TensorInfo,
    tables: GroupTables,
    group_numbers: Option<TensorInfo>,
}

impl Packed for Weight {
    fn encoding(&self, files: &TensorFiles) -> Result<Encoding, LoadError> {
        let (settings, numbers) = (self.settings, self.group_numbers.as_ref());
        Ok(Encoding {
            code: settings.code,
            scales: self.tables.scale_dtype(),
            has_zeros: settings.zeros != Zeros::Symmetric,
            groups: (self.tables.groups()).numbered(
                files,
                numbers,
                settings.is_activation_order,
            )?,
        })
    }

    fn codes(
        &self,
        files: &TensorFiles,
        rows: Range<usize>,
        columns: Range<usize>,
    ) -> Result<Vec<u8>, LoadError> {
        let (per_word, width) = (32 / self.settings.code.bits(), rows.len());
        let words = columns.start / per_word..columns.end.div_ceil(per_word);
        let stored = read_words(files, &self.codes, words, rows)?;
        Ok(columns_as_rows(
            stored.as_chunks().0,
            width,
            &Vec::from_iter(0..width),
        ))
    }

    fn scales(
        &self,
        files: &TensorFiles,
        rows: Range<usize>,
        groups: Range<usize>,
    ) -> Result<HostMatrix, LoadError> {
        self.tables.scales(files, rows, groups)
    }

    fn zeros(
        &self,
        files: &TensorFiles,
        rows: Range<usize>,
        groups: Range<usize>,
    ) -> Result<Vec<u8>, LoadError> {
        let Settings { code, zeros, .. } = self.settings;
        let pick = |word, output| zeros.pick(code, word, output);
        self.tables.zeros(files, rows, groups, pick)
    }
}

impl Zeros {
    fn pick(self, code: Code, word: u32, output: usize) -> u8 {
        let highest = u8::MAX >> (8 - code.bits());
        let field = |word: u32| (word >> (output * code.bits())) as u8 & highest;
        match self {
            Self::Symmetric if field(word) == code.default_zero() - 1 => code.default_zero(),
            Self::Symmetric | Self::AsTheyAre => field(word),
            Self::LessOne => field(word).wrapping_add(1) & highest,
            // The quotient has a 1 in each field.
            Self::LessOneWithBorrow => field(word.wrapping_add(u32::MAX / u32::from(highest))),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_zero_point_of_0_is_read_as_its_tool_stored_it() {
        for (settings, word) in [
            (json!({"checkpoint_format": "gptq_v2"}), 0x8888_f503),
            (json!({}), 0x7777_e4f2),
            (
                json!({"meta": {"quantizer": ["gptqmodel:5.6.0"]}}),
                0x7777_e3f2,
            ),
        ] {
            let mut settings = Fields(settings.as_object().unwrap().clone());
            settings.0.insert("bits".into(), 4.into());
            let zeros = Gptq::read(&settings).unwrap().usual.zeros;
            let found = [0, 1, 2, 3, 4].map(|output| zeros.pick(Code::Int4, word, output));
            assert_eq!(found, [3, 0, 5, 15, 8]);
        }
    }
}
