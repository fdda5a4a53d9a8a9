//! Reads a description's regular expression as the few texts that it stands for.
//!
//! It is never run. So whatever a tenant writes, it costs one pass when the adapter is loaded, and
//! no more for a reply than a built-in format does.

use std::collections::HashMap;

use fancy_regex::Expr;

const MAX_REGEX_BYTES: usize = 1024;
pub(super) const MAX_TEXTS: usize = 8;
pub(super) const MAX_TEXT_BYTES: usize = 256;

/// Each is the source of a `Pattern`. `groups` pairs the names of groups with the placeholders that
/// stand for them. An optional part comes first with it, and then without.
pub(super) fn texts_of(regex: &str, groups: &[(&str, &str)]) -> Result<Vec<String>, String> {
    if regex.len() > MAX_REGEX_BYTES {
        return Err(format!("has a pattern of over {MAX_REGEX_BYTES} bytes"));
    }
    let tree = Expr::parse_tree(regex).map_err(|cause| format!("has a bad pattern: {cause}"))?;
    let numbered = |&(name, placeholder)| Some((*tree.named_groups.get(name)?, placeholder));
    let mut reader = Reader {
        placeholders: groups.iter().filter_map(numbered).collect(),
        groups: 0,
    };
    (reader.texts(&tree.expr))
        .ok_or_else(|| format!("has a pattern that is too intricate: {regex}"))
}

struct Reader<'a> {
    /// By the group's number.
    placeholders: HashMap<usize, &'a str>,
    /// How many groups have opened.
    groups: usize,
}

impl Reader<'_> {
    fn texts(&mut self, expr: &Expr) -> Option<Vec<String>> {
        let one = |text: &str| vec![text.to_owned()];
        let texts = match expr {
            Expr::Empty | Expr::Assertion(_) => one(""),
            Expr::Literal { val, .. } => one(val),
            Expr::Delegate { inner, .. } => one(class_placeholder(inner)),
            Expr::Any { .. } => one("{any}"),
            Expr::LookAround(inner, _) => {
                self.groups += count_groups(inner);
                one("")
            }
            Expr::Group(inner) => {
                self.groups += 1;
                match self.placeholders.get(&self.groups) {
                    Some(placeholder) => {
                        self.groups += count_groups(inner);
                        one(placeholder)
                    }
                    None => self.texts(inner)?,
                }
            }
            Expr::Alt(branches) => {
                let branches = branches.iter().map(|branch| self.texts(branch));
                branches.collect::<Option<Vec<_>>>()?.concat()
            }
            Expr::Concat(parts) => parts.iter().try_fold(one(""), |starts, part| {
                let ends = self.texts(part)?;
                let join =
                    |start: &String| Vec::from_iter(ends.iter().map(|end| start.clone() + end));
                within_limits(starts.iter().flat_map(join).collect())
            })?,
            Expr::Repeat { child, lo, hi, .. } => {
                let texts = self.texts(child)?;
                match &texts[..] {
                    [text] if text.trim().is_empty() => one("{space}"),
                    [text] if ["{space}", "{id}", "{any}"].contains(&&**text) => texts,
                    _ if (*lo, *hi) == (0, 1) => [texts, one("")].concat(),
                    _ => return None,
                }
            }
            _ => return None,
        };
        within_limits(texts)
    }
}

fn within_limits(texts: Vec<String>) -> Option<Vec<String>> {
    let are_short = texts.iter().all(|text| text.len() <= MAX_TEXT_BYTES);
    (are_short && texts.len() <= MAX_TEXTS).then_some(texts)
}

fn class_placeholder(class: &str) -> &'static str {
    match class {
        r"\s" | r"[ \t]" | r"[ \n]" | r"[\r\n]" => "{space}",
        r"\d" | r"\w" | "[0-9]" => "{id}",
        _ => "{any}",
    }
}

fn count_groups(expr: &Expr) -> usize {
    match expr {
        Expr::Group(inner) => 1 + count_groups(inner),
        Expr::Concat(parts) | Expr::Alt(parts) => parts.iter().map(count_groups).sum(),
        Expr::LookAround(inner, _) | Expr::AtomicGroup(inner) => count_groups(inner),
        Expr::Repeat { child, .. } => count_groups(child),
        _ => 0,
    }
}
