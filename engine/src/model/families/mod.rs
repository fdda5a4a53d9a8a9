//! The model families, one file for each: its config's fields and defaults, its layers, and its
//! module names. A field that config.json leaves out has transformers' default for that family.
//!
//! `build.rs` makes each file here a module, and lists its `ARCHITECTURES` in `ALL`.

include!(concat!(env!("OUT_DIR"), "/families.rs"));
