//! Parses Python's pickles, of protocols 2 to 5, into plain data.
//!
//! A pickle is a program for a stack machine, and may call any Python function. Here a call is only
//! written down. Values are indices into flat lists, so that parsing never recurses, a value that is
//! used many times is stored once, and each instruction adds at most a few words.

use std::io::{self, BufRead, Read, Take};

use super::Fault;
use super::globals::Global;
use super::opcodes::*;

/// A state dict takes about 200 bytes and 40 instructions for each tensor.
const MAX_MIB: u64 = 64;
const MAX_INSTRUCTIONS: usize = 10_000_000;

/// A range of a [`Pickle`]'s texts or of its tuples' fields. The limits keep it within 32 bits.
#[derive(Clone, Copy)]
pub(super) struct Span(u32, u32);

#[derive(Clone, Copy)]
pub(super) enum Value {
    Int(i64),
    Text(Span),
    Tuple(Span),
    Dict,
    Global(Global),
    /// A function, and the tuple of its arguments.
    Call(Global, Span),
    /// A tuple that stands for something outside the pickle.
    Persistent(Span),
    /// One whose contents never matter.
    Other,
}

#[derive(Default)]
pub(super) struct Pickle {
    /// What the outermost list holds, or the outermost dict's keys and values in turn. The contents
    /// of inner ones are not kept.
    pub(super) items: Vec<Value>,
    /// Every [`Value::Persistent`], wherever it lies.
    pub(super) persistent: Vec<Span>,
    texts: Vec<u8>,
    fields: Vec<Value>,
}

impl Pickle {
    /// Reads up to the end of one pickle, and gives it with its outermost value.
    pub(super) fn read(source: impl BufRead) -> Result<(Self, Value), Fault> {
        let mut machine = Machine {
            source: source.take(MAX_MIB << 20),
            pickle: Self::default(),
            stack: Vec::new(),
            marks: Vec::new(),
            memo: Vec::new(),
        };
        for _ in 0..MAX_INSTRUCTIONS {
            match machine.step() {
                Ok(None) => {}
                Ok(Some(root)) => return Ok((machine.pickle, root)),
                Err(_) if machine.source.limit() == 0 => break,
                Err(fault) => return Err(fault),
            }
        }
        Err(Fault::OverLimit(format!(
            "{MAX_MIB} MiB or {MAX_INSTRUCTIONS} instructions for its pickle"
        )))
    }

    pub(super) fn text(&self, Span(start, end): Span) -> &[u8] {
        &self.texts[start as usize..end as usize]
    }

    pub(super) fn tuple(&self, Span(start, end): Span) -> &[Value] {
        &self.fields[start as usize..end as usize]
    }
}

struct Machine<R> {
    source: Take<R>,
    pickle: Pickle,
    stack: Vec<Value>,
    /// The height of the stack at each `MARK` that is still open.
    marks: Vec<usize>,
    memo: Vec<Value>,
}

const MALFORMED: Fault = Fault::Damaged("its pickle is malformed");

impl<R: BufRead> Machine<R> {
    /// Follows one instruction. The last one gives the outermost value.
    fn step(&mut self) -> Result<Option<Value>, Fault> {
        let [instruction] = self.bytes()?;
        match instruction {
            STOP if self.stack.len() == 1 => return Ok(self.stack.pop()),
            STOP => return Err(MALFORMED),
            PROTO => _ = self.bytes::<1>()?,
            FRAME => _ = self.bytes::<8>()?,
            MARK => self.marks.push(self.stack.len()),
            // An object's attributes, such as a state dict's `_metadata`.
            BUILD => _ = self.pop()?,
            APPEND => self.add_items(self.below_top(1)?),
            SETITEM => self.add_items(self.below_top(2)?),
            APPENDS | SETITEMS | ADDITEMS => {
                let mark = self.close_mark()?;
                self.add_items(mark);
            }
            MEMOIZE => self.memoize(self.memo.len())?,
            BINPUT => self.number::<1>().and_then(|at| self.memoize(at))?,
            LONG_BINPUT => self.number::<4>().and_then(|at| self.memoize(at))?,
            _ => {
                let value = self.value(instruction)?;
                self.stack.push(value);
            }
        }
        Ok(None)
    }

    /// Follows an instruction that makes a value.
    fn value(&mut self, instruction: u8) -> Result<Value, Fault> {
        Ok(match instruction {
            NONE | NEWTRUE | NEWFALSE | EMPTY_LIST | EMPTY_SET => Value::Other,
            EMPTY_DICT => Value::Dict,
            BINFLOAT => self.bytes::<8>().map(|_| Value::Other)?,
            BININT1 => Value::Int(self.number::<1>()? as i64),
            BININT2 => Value::Int(self.number::<2>()? as i64),
            BININT => Value::Int(i32::from_le_bytes(self.bytes()?).into()),
            LONG1 => {
                let digits = self.counted::<1>()?;
                natural(self.pickle.text(digits)).map_or(Value::Other, Value::Int)
            }
            SHORT_BINUNICODE => Value::Text(self.counted::<1>()?),
            BINUNICODE => Value::Text(self.counted::<4>()?),
            SHORT_BINBYTES => self.counted::<1>().map(|_| Value::Other)?,
            BINBYTES => self.counted::<4>().map(|_| Value::Other)?,
            EMPTY_TUPLE => self.tuple(self.stack.len()),
            TUPLE1..=TUPLE3 => self.tuple(self.below_top(usize::from(instruction - TUPLE1) + 1)?),
            TUPLE => self.close_mark().map(|mark| self.tuple(mark))?,
            BINGET => self.number::<1>().and_then(|at| self.recall(at))?,
            LONG_BINGET => self.number::<4>().and_then(|at| self.recall(at))?,
            GLOBAL => Value::Global(Global::named(&self.line()?, &self.line()?)?),
            STACK_GLOBAL => match [self.pop()?, self.pop()?] {
                [Value::Text(name), Value::Text(module)] => {
                    let [module, name] = [module, name].map(|span| self.pickle.text(span));
                    Value::Global(Global::named(module, name)?)
                }
                _ => return Err(MALFORMED),
            },
            REDUCE => match [self.pop()?, self.pop()?] {
                [Value::Tuple(arguments), Value::Global(name)] => Value::Call(name, arguments),
                _ => return Err(MALFORMED),
            },
            BINPERSID => match self.pop()? {
                Value::Tuple(id) => {
                    self.pickle.persistent.push(id);
                    Value::Persistent(id)
                }
                _ => return Err(MALFORMED),
            },
            _ => return Err(Fault::Instruction(instruction)),
        })
    }

    fn bytes<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.source.read_exact(&mut bytes).map(|()| bytes)
    }

    /// An unsigned number of `N` bytes.
    fn number<const N: usize>(&mut self) -> Result<usize, Fault> {
        let mut bytes = [0; size_of::<usize>()];
        bytes[..N].copy_from_slice(&self.bytes::<N>()?);
        Ok(usize::from_le_bytes(bytes))
    }

    /// A length of `N` bytes, and then that many bytes. Memory is taken only for those that come.
    fn counted<const N: usize>(&mut self) -> Result<Span, Fault> {
        let (length, texts) = (self.number::<N>()?, &mut self.pickle.texts);
        let start = texts.len() as u32;
        match (&mut self.source).take(length as u64).read_to_end(texts)? == length {
            true => Ok(Span(start, texts.len() as u32)),
            false => Err(Fault::CutOff),
        }
    }

    fn line(&mut self) -> Result<Vec<u8>, Fault> {
        let mut line = Vec::new();
        self.source.read_until(b'\n', &mut line)?;
        line.pop_if(|end| *end == b'\n').ok_or(Fault::CutOff)?;
        Ok(line)
    }

    fn pop(&mut self) -> Result<Value, Fault> {
        self.stack.pop().ok_or(MALFORMED)
    }

    /// The stack's height without its top `count` values.
    fn below_top(&self, count: usize) -> Result<usize, Fault> {
        self.stack.len().checked_sub(count).ok_or(MALFORMED)
    }

    fn close_mark(&mut self) -> Result<usize, Fault> {
        let mark = self.marks.pop().filter(|&mark| mark <= self.stack.len());
        mark.ok_or(MALFORMED)
    }

    /// Takes the values above `height` as a tuple.
    fn tuple(&mut self, height: usize) -> Value {
        let fields = &mut self.pickle.fields;
        let start = fields.len() as u32;
        fields.extend(self.stack.drain(height..));
        Value::Tuple(Span(start, fields.len() as u32))
    }

    /// Moves the values above `height` into the list, dict or set below them.
    fn add_items(&mut self, height: usize) {
        let items = self.stack.drain(height..);
        if height == 1 {
            self.pickle.items.extend(items);
        }
    }

    /// Python numbers what it memoizes from zero, with no gap.
    fn memoize(&mut self, at: usize) -> Result<(), Fault> {
        let top = self.stack.last().filter(|_| at == self.memo.len());
        self.memo.push(*top.ok_or(MALFORMED)?);
        Ok(())
    }

    fn recall(&self, at: usize) -> Result<Value, Fault> {
        self.memo.get(at).copied().ok_or(MALFORMED)
    }
}

/// Little-endian two's complement, unless it is negative or needs more than 64 bits.
fn natural(digits: &[u8]) -> Option<i64> {
    let mut bytes = [0; 8];
    bytes.get_mut(..digits.len())?.copy_from_slice(digits);
    let is_negative = digits.last().is_some_and(|top| *top >= 0x80);
    (!is_negative).then(|| i64::from_le_bytes(bytes))
}
