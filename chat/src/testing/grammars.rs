//! Compiles grammars, and asks what they allow.

use std::sync::Arc;

use loraloom_engine::GrammarMatcher;

use super::*;

pub(crate) fn under(constraint: Constraint) -> ReplyOptions {
    ReplyOptions {
        constraint: Some(constraint),
        ..ReplyOptions::default()
    }
}

pub(crate) fn compile(
    processor: &ChatProcessor,
    prompt: &Prompt,
    options: &ReplyOptions,
) -> Result<Box<dyn GrammarMatcher>, ChatError> {
    let unbounded = Arc::new(|_| Ok(()));
    Ok(processor
        .reply_rules(options)?
        .grammar_matcher(prompt, unbounded)?
        .unwrap())
}

pub(crate) fn allowed(grammar: &mut Box<dyn GrammarMatcher>) -> Vec<u32> {
    let words = grammar.take_allowed();
    let ids = 0..words.len() as u32 * 32;
    ids.filter(|id| words[*id as usize / 32] >> (id % 32) & 1 == 1)
        .collect()
}

/// Whether the reply may be `text` and end there.
pub(crate) fn accepts(processor: &ChatProcessor, grammar: &dyn GrammarMatcher, text: &str) -> bool {
    let mut grammar = grammar.boxed_clone();
    let mut ids = spell(processor, text).into_iter();
    ids.all(|id| allowed(&mut grammar).contains(&id) && grammar.advance(id).is_ok())
        && allowed(&mut grammar).contains(&processor.0.stops.eos_ids[0])
}

pub(crate) fn check(
    processor: &ChatProcessor,
    grammar: &dyn GrammarMatcher,
    good: &[&str],
    bad: &[&str],
) {
    for text in good.iter().chain(bad) {
        assert_eq!(
            accepts(processor, grammar, text),
            good.contains(text),
            "{text:?}"
        );
    }
}
