//! LoRA on some of a module's outputs, from a trainer that keeps apart what transformers fuses.

use loraloom_kernels::{HostMatrix, LoraPair, Rule};

use super::config::MAX_RANK;
use super::lora::Lora;
use super::{AdapterError, BaseModel, Result, matrices};
use crate::model::PartConfig;

/// The outputs `first`, `first + step` and so on.
pub(super) struct Piece {
    pub(super) name: String,
    pub(super) first: usize,
    pub(super) step: usize,
    pub(super) outputs: usize,
}

/// The pieces in which Tinker adapts `module`, if that is a recurrent layer's input projection.
pub(super) fn of_module(base: &BaseModel, module: &str) -> Vec<Piece> {
    let widths = base.layer_parts(module).find_map(|(part, name)| {
        let PartConfig::Recurrent(mixer) = part else {
            return None;
        };
        let (keys, values) = (mixer.shape.keys(), mixer.shape.values());
        match (mixer.rule, name.strip_prefix(mixer.module)?) {
            (Rule::GatedDelta, ".in_proj_qkv") => Some(vec![
                ("in_proj_q", keys),
                ("in_proj_k", keys),
                ("in_proj_v", values),
            ]),
            (Rule::Mamba2 { .. }, ".in_proj") => {
                Some(vec![("gate_proj", values), ("x_proj", values)])
            }
            _ => None,
        }
    });
    let (parent, _) = module.rsplit_once('.').unwrap_or_default();
    let (mut pieces, mut first) = (Vec::new(), 0);
    for (name, outputs) in widths.unwrap_or_default() {
        pieces.push(Piece {
            name: format!("{parent}.{name}"),
            first,
            step: 1,
            outputs,
        });
        first += outputs;
    }
    pieces
}

/// One update of all of a module's `outputs`, because a back end takes only a few pairs for a matrix,
/// each on adjacent outputs. There is at least one of `loras`.
pub(super) fn join(loras: Vec<(&Piece, Lora)>, outputs: usize) -> Result<LoraPair> {
    let name = &loras[0].0.name;
    let rank: usize = loras.iter().map(|(_, lora)| lora.a.rows()).sum();
    if rank > MAX_RANK || !loras.iter().all(|(_, lora)| lora.is_plain()) {
        return Err(AdapterError::Unsupported(format!(
            "`{name}` is a piece of a fused module, whose pieces take only plain LoRA with ranks that add up to at most {MAX_RANK}; adapt the whole module"
        )));
    }
    let pairs = Vec::from_iter(loras.into_iter().map(|(piece, lora)| LoraPair {
        b: piece.spread(&lora.b, outputs),
        ..lora.into_pair(0)
    }));
    let terms = Vec::from_iter(pairs.iter().map(|pair| (1.0, pair)));
    Ok(matrices::concatenate(&terms))
}

pub(super) fn overlap(whole: &str, piece: &str) -> AdapterError {
    AdapterError::Folder(format!(
        "there is LoRA both on `{whole}` and on its piece `{piece}`; save one adapter alone"
    ))
}

impl Piece {
    /// Puts the rows of `b` at this piece's places among `outputs` rows of zeros.
    fn spread(&self, b: &HostMatrix, outputs: usize) -> HostMatrix {
        let stride = b.row_bytes(0).len();
        let mut bytes = vec![0; outputs * stride];
        for row in 0..self.outputs {
            let output = self.first + row * self.step;
            bytes[output * stride..][..stride].copy_from_slice(b.row_bytes(row));
        }
        HostMatrix::new(b.dtype(), outputs, b.columns(), bytes)
    }
}
