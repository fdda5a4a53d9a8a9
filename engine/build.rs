//! Lists the files of `src/model/families`, so that a new family needs no line elsewhere.

use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    const FAMILIES: &str = "src/model/families";
    println!("cargo::rerun-if-changed={FAMILIES}");
    let folder = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join(FAMILIES);
    let mut paths = fs::read_dir(folder)?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    paths.sort();

    let (mut modules, mut list) = (String::new(), String::new());
    for path in &paths {
        let name = path
            .file_name()
            .and_then(|name| name.to_str()?.strip_suffix(".rs"));
        // Editors keep hidden files beside the sources.
        if let Some(name) = name.filter(|name| *name != "mod" && !name.starts_with('.')) {
            writeln!(modules, "#[path = {path:?}] mod {name};")?;
            write!(list, "{name}::ARCHITECTURES,")?;
        }
    }
    let code = format!("{modules} pub(super) const ALL: &[&[super::Architecture]] = &[{list}];");
    Ok(fs::write(
        PathBuf::from(env::var("OUT_DIR")?).join("families.rs"),
        code,
    )?)
}
