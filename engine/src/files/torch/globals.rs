//! The Python classes and functions that a state dict's pickle may name. None of them is run.

use safetensors::Dtype;

use super::Fault;
use crate::files::excerpt;

#[derive(Clone, Copy)]
pub(super) enum Global {
    OrderedDict,
    Storage(Dtype),
    /// Its arguments begin with a storage, an offset, a shape and strides.
    RebuildTensor,
    /// Its first argument is a tensor.
    RebuildParameter,
    /// For a tensor with attributes. It takes a function, a class, and that function's arguments.
    RebuildFromType,
    /// Part of a value that is no tensor.
    Other,
}

impl Global {
    pub(super) fn named(module: &[u8], name: &[u8]) -> Result<Self, Fault> {
        Ok(match (module, name) {
            (b"collections", b"OrderedDict") => Self::OrderedDict,
            (b"torch._utils", b"_rebuild_tensor_v2") => Self::RebuildTensor,
            (b"torch._utils", b"_rebuild_parameter" | b"_rebuild_parameter_with_state") => {
                Self::RebuildParameter
            }
            (b"torch._tensor", b"_rebuild_from_type_v2") => Self::RebuildFromType,
            (b"torch", b"BFloat16Storage") => Self::Storage(Dtype::BF16),
            (b"torch", b"HalfStorage") => Self::Storage(Dtype::F16),
            (b"torch", b"FloatStorage") => Self::Storage(Dtype::F32),
            (b"torch", b"DoubleStorage") => Self::Storage(Dtype::F64),
            (b"torch", b"BoolStorage") => Self::Storage(Dtype::BOOL),
            (b"torch", b"ByteStorage") => Self::Storage(Dtype::U8),
            (b"torch", b"CharStorage") => Self::Storage(Dtype::I8),
            (b"torch", b"ShortStorage") => Self::Storage(Dtype::I16),
            (b"torch", b"IntStorage") => Self::Storage(Dtype::I32),
            (b"torch", b"LongStorage") => Self::Storage(Dtype::I64),
            (b"torch", b"Tensor" | b"Size" | b"device" | b"bfloat16" | b"float16" | b"float32")
            // Early protocols have no instruction for bytes or for sets.
            | (b"_codecs", b"encode")
            | (b"__builtin__" | b"builtins", b"set") => Self::Other,
            _ => {
                let [module, name] = [module, name].map(String::from_utf8_lossy);
                return Err(Fault::Global(excerpt(format!("{module}.{name}"))));
            }
        })
    }
}
