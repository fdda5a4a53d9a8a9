//! Compiles a grammar, once a trial in the sandbox has shown that this is cheap enough.
//!
//! llguidance's own limits miss some of its work: 300 optional properties with `minProperties: 1`
//! take half a gigabyte.

use std::ops::RangeInclusive;
use std::sync::LazyLock;
use std::time::Duration;

use llguidance::api::{GrammarInit, GrammarWithLexer, TopLevelGrammar};
use llguidance::toktrie::{ApproximateTokEnv, InferenceCapabilities};
use llguidance::{Logger, Matcher, ParserFactory, TokenParser};
use loraloom_sandbox::{Failure, Job, Limits, Pool, register_jobs};
use serde::{Deserialize, Serialize};

use super::compose::{Source, Subgrammar};
use super::matcher::{UniqueItems, UniqueSchema, describe_error};
use super::{arguments, gbnf, schema};

static POOL: Pool = Pool::new();

/// Unoptimised, the compiler takes about this many times the time and the stack.
const SLOWNESS: usize = if cfg!(debug_assertions) { 4 } else { 1 };

/// For all the trials of one request.
pub(super) const TIME: Duration = Duration::from_secs(2 * SLOWNESS as u64);
/// The trial's cap on address space. The allocator reserves a third of it for a new thread.
const MEMORY: usize = 192 << 20;

/// The compiler recurses along every chain of rules or references, so its stack grows with the
/// source. Only the part that is used takes memory.
const STACK_BYTES: RangeInclusive<usize> = 8 << 20..=SLOWNESS * (64 << 20);
const STACK_PER_SOURCE_BYTE: usize = 16 << 10;

/// llguidance's limits on Earley items, raised for schemas. Each optional property adds four items
/// to a row, and these leave room for as many as can be compiled.
const SCHEMA_ITEMS_IN_ROW: usize = 100_000;
const SCHEMA_ITEMS_IN_MASK: usize = 5_000_000;

/// For a vocabulary of single bytes, with which a grammar compiles without a model's tokeniser.
static BYTE_FACTORY: LazyLock<Result<ParserFactory, String>> = LazyLock::new(|| {
    let tokens = ApproximateTokEnv::single_byte_env();
    ParserFactory::new(&tokens, InferenceCapabilities::default(), &[]).map_err(describe_error)
});

pub(super) type Compiled = (TokenParser, Option<UniqueItems>);

#[derive(Serialize, Deserialize)]
struct Trial(Source);

register_jobs!(Trial);

impl Job for Trial {
    type Output = Result<(), String>;

    fn run(self) -> Self::Output {
        on_stack(stack_bytes(&self.0), || {
            let (parser, _) = compile(BYTE_FACTORY.as_ref()?, self.0)?;
            let first_mask = Matcher::new(Ok(parser)).compute_mask_or_eos();
            first_mask.map(drop).map_err(describe_error)
        })
    }
}

/// A source that has compiled in the sandbox.
pub(super) struct CheckedSource(Source);

/// Compiles `source` in the sandbox, and takes the time used off `time`. The inner error says what
/// is wrong with the grammar.
pub(super) fn trial(
    source: Source,
    time: &mut Duration,
) -> Result<Result<CheckedSource, String>, Failure> {
    let mut limits = Limits {
        time: *time,
        memory: MEMORY + stack_bytes(&source),
        kept_memory: MEMORY / 2,
    };
    let job = Trial(source);
    let outcome = POOL.run(&job, &mut limits)?;
    *time = limits.time;
    Ok(outcome.map(|()| CheckedSource(job.0)))
}

impl CheckedSource {
    pub(super) fn compile(self, factory: &ParserFactory) -> Result<Compiled, String> {
        // An overflow here would end the server, so it has more room than the trial had.
        on_stack(2 * stack_bytes(&self.0), || compile(factory, self.0))
    }

    /// Roughly what it takes once compiled, without the lexer, which is measured.
    pub(super) fn bytes(&self) -> usize {
        32 * self.0.bytes()
    }
}

fn stack_bytes(source: &Source) -> usize {
    (source.bytes() * STACK_PER_SOURCE_BYTE).clamp(*STACK_BYTES.start(), *STACK_BYTES.end())
}

fn on_stack<T: Send>(
    bytes: usize,
    work: impl FnOnce() -> Result<T, String> + Send,
) -> Result<T, String> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name("compiler".into());
        let thread = thread.stack_size(bytes).spawn_scoped(scope, work);
        match thread {
            Ok(thread) => thread.join().unwrap_or(Err("it is malformed".into())),
            Err(cause) => Err(format!("the compiler cannot start ({cause}); try again")),
        }
    })
}

fn compile(factory: &ParserFactory, source: Source) -> Result<Compiled, String> {
    let (mut limits, mut unique_schemas) = (factory.limits().clone(), Vec::new());
    let is_schema = |it: &Subgrammar| matches!(it, Subgrammar::Schema { .. });
    if source.subgrammars.iter().all(is_schema) {
        limits.max_items_in_row = SCHEMA_ITEMS_IN_ROW;
        limits.step_max_items = SCHEMA_ITEMS_IN_MASK;
    }
    let mut grammars = vec![GrammarWithLexer::from_lark(source.main)];
    for (index, subgrammar) in source.subgrammars.into_iter().enumerate() {
        let grammar = match subgrammar {
            Subgrammar::Schema {
                schema,
                notation,
                openers,
            } => {
                let prepared = schema::prepare(&schema)?;
                unique_schemas.extend(UniqueSchema::of(&prepared, openers));
                match arguments::to_lark(&schema, &prepared, &notation) {
                    Some(lark) => GrammarWithLexer::from_lark(lark),
                    None => GrammarWithLexer::from_json_schema(prepared),
                }
            }
            Subgrammar::Grammar(text) if gbnf::is_gbnf(&text) => {
                GrammarWithLexer::from_lark(gbnf::to_lark(&text)?)
            }
            // A schema in there would bypass the bounds on white space and size.
            Subgrammar::Grammar(text) if text.contains("%json") => {
                return Err("`%json` is not supported; send the schema as a JSON schema".into());
            }
            Subgrammar::Grammar(text) => GrammarWithLexer::from_lark(text),
        };
        grammars.push(GrammarWithLexer {
            name: Some(format!("p{index}")),
            ..grammar
        });
    }
    let grammar = TopLevelGrammar {
        grammars,
        max_tokens: None,
    };
    let parser = |factory: &ParserFactory, grammar| {
        let (grammar, quiet) = (GrammarInit::Serialized(grammar), Logger::new(0, 0));
        let plain = InferenceCapabilities::default();
        let parser = factory.create_parser_from_init_ext(grammar, quiet, plain, limits.clone());
        parser.map_err(describe_error)
    };
    let mut unique_items = None;
    if !unique_schemas.is_empty() {
        let bytes = Matcher::new(Ok(parser(BYTE_FACTORY.as_ref()?, grammar.clone())?));
        unique_items = Some(UniqueItems::new(unique_schemas, bytes));
    }
    Ok((parser(factory, grammar)?, unique_items))
}
