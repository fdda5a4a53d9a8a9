//! Translates the names under which checkpoints and adapters store tensors into the layout's, which
//! are those of transformers' text-only classes.

/// What wrappers put before the text model's names, in several versions of transformers, and what
/// takes its place.
const WRAPPER_PREFIXES: [(&str, &str); 5] = [
    ("model.language_model.model.", "model."),
    ("model.language_model.lm_head.", "lm_head."),
    ("model.language_model.", "model."),
    ("language_model.model.", "model."),
    ("language_model.lm_head.", "lm_head."),
];
const MAX_WRAPPERS: usize = 4;

#[derive(Debug, Clone, Default)]
pub(crate) struct TensorNames {
    /// Each replaces the first occurrence of a piece of a name, in this order.
    pub(crate) renames: &'static [(&'static str, &'static str)],
    /// A wrapper's modules that no text passes through, without `model.`.
    pub(crate) towers: &'static [&'static str],
    /// Other modules that checkpoints hold and transformers does not run, without `model.`: layers
    /// that predict further tokens, for one.
    pub(crate) unused: Vec<String>,
}

impl TensorNames {
    /// Whether the last part of the layout's name for `module` may be another in a file.
    pub(crate) fn is_renamed(&self, module: &str) -> bool {
        let names = [format!("{module}."), format!("{module}.weight")];
        // A module that only has another within it keeps its name.
        let mut renames = self
            .renames
            .iter()
            .filter(|(from, to)| !from.starts_with(to));
        renames.any(|(_, to)| names.iter().any(|name| name.ends_with(to)))
    }

    /// The layout's name for a checkpoint's tensor, or `None` if it cannot affect a text request.
    pub(crate) fn translate(&self, stored: &str) -> Option<String> {
        let mut name = stored.to_owned();
        // Some trainers' checkpoints have a wrapper's prefix several times over.
        for _ in 0..MAX_WRAPPERS {
            if let Some((prefix, plain)) = WRAPPER_PREFIXES.iter().find(|it| name.starts_with(it.0))
            {
                name.replace_range(..prefix.len(), plain);
            }
        }
        for (from, to) in self.renames {
            name = name.replacen(from, to, 1);
        }
        let path = name.strip_prefix("model.").unwrap_or(&name);
        let is_within = |module: &str| {
            let rest = path.strip_prefix(module);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        let unused = self.unused.iter().map(String::as_str);
        let is_unused = self.towers.iter().copied().chain(unused).any(is_within);
        // Old checkpoints store the rotary frequencies, which follow from the config.
        (!is_unused && !name.ends_with(".inv_freq")).then_some(name)
    }
}
