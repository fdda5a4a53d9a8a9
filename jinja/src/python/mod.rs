//! Python's values, and the parts of its standard library that a template can reach.

mod case;
pub(crate) mod format;
pub(crate) mod json;
pub(crate) mod methods;
pub(crate) mod numbers;
pub(crate) mod percent;
pub(crate) mod pprint;
mod spec;
pub(crate) mod split;
pub(crate) mod strings;
pub(crate) mod time;
mod translation;
pub(crate) mod unicode;
pub(crate) mod value;
