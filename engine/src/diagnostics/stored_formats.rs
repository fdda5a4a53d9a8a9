//! The formats in which a benchmark's random model can pretend to be stored.

use std::str::FromStr;

use loraloom_kernels::{Code, Dtype, Scheme};

/// A kind of quantised checkpoint, with the groups and scales that it usually has.
#[derive(Debug, Clone, Copy)]
pub struct StoredFormat(pub(super) Scheme);

const fn format(code: Code, group: usize, scales: Dtype, has_zeros: bool) -> StoredFormat {
    StoredFormat(Scheme {
        code,
        group,
        scales,
        has_zeros,
    })
}

const NAMES: [(&str, StoredFormat); 6] = [
    ("awq", format(Code::Int4, 128, Dtype::F16, true)),
    ("w4a16", format(Code::Int4, 128, Dtype::Bf16, false)),
    ("w8a16", format(Code::Int8, 128, Dtype::Bf16, false)),
    ("fp8", format(Code::Fp8, 128, Dtype::F32, false)),
    ("mxfp4", format(Code::Fp4, 32, Dtype::Bf16, false)),
    ("nf4", format(Code::Nf4, 64, Dtype::F32, false)),
];

impl FromStr for StoredFormat {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = NAMES.iter().find(|(known, _)| *known == name);
        let unknown = || format!("use one of {}", NAMES.map(|(name, _)| name).join(", "));
        found.map(|&(_, format)| format).ok_or_else(unknown)
    }
}
