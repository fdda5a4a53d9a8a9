//! `uniqueItems`, which no grammar can express: masks the tokens that would repeat an item, or
//! after which only a repeat could follow.

use std::collections::HashMap;
use std::sync::Arc;

use llguidance::Matcher;
use llguidance::toktrie::{SimpleVob, TokTrie};
use serde_json::Value;

use super::describe_error;
use super::scanner::{Progress, Scanner, UNIQUE};
use crate::pattern::Pattern;

/// Bounds on the look-ahead for one mask: its steps in all, and its depth in bytes. Past them, a
/// token is allowed.
const FUEL: usize = 20_000;
const MAX_DEPTH: usize = 256;

const EXHAUSTED: &str = "an array with `uniqueItems` has no further item that is new";

/// A schema that has `uniqueItems` somewhere.
pub(crate) struct UniqueSchema {
    schema: Arc<Value>,
    /// The texts after which its value begins. An empty one is the start of the reply.
    openers: Vec<Pattern>,
}

impl UniqueSchema {
    pub(crate) fn of(schema: &Value, openers: Vec<Pattern>) -> Option<Self> {
        fn has_unique(value: &Value) -> bool {
            match value {
                Value::Array(items) => items.iter().any(has_unique),
                Value::Object(map) => map.contains_key(UNIQUE) || map.values().any(has_unique),
                _ => false,
            }
        }

        has_unique(schema).then(|| Self {
            schema: Arc::new(schema.clone()),
            openers,
        })
    }
}

/// Enforces `uniqueItems` in one reply.
#[derive(Clone)]
pub(crate) struct UniqueItems {
    schemas: Arc<[UniqueSchema]>,
    /// The reply's grammar over single bytes, in which looking ahead is cheap.
    bytes: Matcher,
    text: Vec<u8>,
    /// One starts after each opener, even in the reasoning, where it soon finds no JSON and ends.
    scanners: Vec<Scanner>,
}

impl UniqueItems {
    pub(crate) fn new(schemas: Vec<UniqueSchema>, bytes: Matcher) -> Self {
        Self {
            scanners: new_scanners(&schemas, Pattern::is_empty).collect(),
            schemas: schemas.into(),
            bytes,
            text: Vec::new(),
        }
    }

    pub(super) fn advance(&mut self, token: &[u8]) -> Result<(), String> {
        self.consume(token)?;
        for &byte in token {
            self.scanners = after(std::mem::take(&mut self.scanners), &[byte]).ok_or(EXHAUSTED)?;
            self.text.push(byte);
            let has_come = |opener: &Pattern| !opener.is_empty() && opener.ends(&self.text);
            self.scanners.extend(new_scanners(&self.schemas, has_come));
        }
        Ok(())
    }

    pub(super) fn restrict(
        &mut self,
        mask: &mut SimpleVob,
        tokens: &TokTrie,
    ) -> Result<(), String> {
        let scanners = self.scanners.iter().filter(|it| it.is_in_unique_array());
        let scanners = Vec::from_iter(scanners.cloned());
        if scanners.is_empty() || mask.is_zero() {
            return Ok(());
        }
        let is_in_string = scanners.iter().all(|scanner| scanner.is_in_string);
        let mut rests = Vec::from_iter(scanners.iter().flat_map(Scanner::rests_of_earlier_items));
        rests.sort_unstable();
        let continues_earlier_item = |bytes: &[u8]| {
            let first = rests.get(rests.partition_point(|rest| *rest < bytes));
            first.is_some_and(|rest| rest.starts_with(bytes))
        };
        let (mut known, mut fuel) = (HashMap::new(), FUEL);
        for id in mask.to_list() {
            let bytes = tokens.token(id);
            // Such a token cannot repeat an item, and nearly every token is one.
            if is_in_string && !bytes.contains(&b'"') && !continues_earlier_item(bytes) {
                continue;
            }
            let is_viable = match after(scanners.clone(), bytes) {
                None => false,
                Some(next) if !may_repeat(&next) => true,
                Some(next) => {
                    let position = Vec::from_iter(next.iter().flat_map(Scanner::position));
                    match known.get(&position) {
                        Some(&is_viable) => is_viable,
                        None => {
                            let is_viable =
                                self.can_avoid_repeat(bytes, &next, MAX_DEPTH, &mut fuel)?;
                            *known.entry(position).or_insert(is_viable)
                        }
                    }
                }
            };
            if !is_viable {
                mask.disallow_token(id);
            }
        }
        match mask.is_zero() {
            true => Err(EXHAUSTED.into()),
            false => Ok(()),
        }
    }

    fn consume(&mut self, bytes: &[u8]) -> Result<(), String> {
        let ids = Vec::from_iter(bytes.iter().copied().map(u32::from));
        self.bytes.consume_tokens(&ids).map_err(describe_error)
    }

    /// Whether the grammar allows an item that differs from every earlier one, after `bytes`.
    /// `scanners` have read those already.
    fn can_avoid_repeat(
        &mut self,
        bytes: &[u8],
        scanners: &[Scanner],
        depth: usize,
        fuel: &mut usize,
    ) -> Result<bool, String> {
        if depth == 0 || *fuel == 0 {
            return Ok(true);
        }
        *fuel -= 1;
        self.consume(bytes)?;
        let allowed = self.bytes.compute_mask_or_eos().map_err(describe_error)?;
        let is_in_string = scanners.iter().any(|scanner| scanner.is_in_string);
        let is_candidate = |byte: &u8| {
            allowed.is_allowed((*byte).into()) && (is_in_string || !byte.is_ascii_whitespace())
        };
        let (mut found, mut repeating) = (false, Vec::new());
        for byte in (0..TokTrie::SPECIAL_TOKEN_MARKER).filter(is_candidate) {
            match after(scanners.to_vec(), &[byte]) {
                Some(next) if may_repeat(&next) => repeating.push((byte, next)),
                Some(_) => {
                    found = true;
                    break;
                }
                None => {}
            }
        }
        for (byte, next) in repeating {
            found = found || self.can_avoid_repeat(&[byte], &next, depth - 1, fuel)?;
        }
        self.bytes.rollback(bytes.len()).map_err(describe_error)?;
        Ok(found)
    }
}

/// A scanner for each schema whose value begins here, as `is_here` says of one of its openers.
fn new_scanners(
    schemas: &[UniqueSchema],
    is_here: impl Fn(&Pattern) -> bool,
) -> impl Iterator<Item = Scanner> {
    let begins = move |it: &&UniqueSchema| it.openers.iter().any(&is_here);
    (schemas.iter().filter(begins)).map(|it| Scanner::new(it.schema.clone()))
}

/// The scanners that are still active after `bytes`, or `None` where those repeat an item.
fn after(mut scanners: Vec<Scanner>, bytes: &[u8]) -> Option<Vec<Scanner>> {
    let mut repeats = false;
    for &byte in bytes {
        scanners.retain_mut(|scanner| {
            let progress = scanner.push(byte);
            repeats |= progress == Progress::Repeated;
            progress == Progress::Unfinished
        });
    }
    (!repeats).then_some(scanners)
}

fn may_repeat(scanners: &[Scanner]) -> bool {
    let mut rests = scanners.iter().flat_map(Scanner::rests_of_earlier_items);
    rests.next().is_some()
}
