//! The status and the `param` of a request for a base model that is not loaded.

use super::ApiError;
use crate::services::bases::UnknownBase;

impl From<UnknownBase> for ApiError {
    fn from(error: UnknownBase) -> Self {
        Self::not_found(error).param("base_model")
    }
}
