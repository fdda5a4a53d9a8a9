//! Runs a template's tree.

mod expressions;
mod frame;
mod loops;
mod macros;
mod statements;

use crate::builtins;
use crate::error::Result;
use crate::python::value::Value;
use crate::syntax::Program;

pub(crate) fn render(
    program: &Program,
    variables: &serde_json::Map<String, serde_json::Value>,
) -> Result<String> {
    let value = |name: &str| match variables.get(name) {
        Some(value) => Value::from_json(value).map(Some),
        None => Ok(builtins::global(name)),
    };
    let values = program.variables.iter().map(|name| value(name));
    let frame = frame::Frame::root(values.collect::<Result<_>>()?, &program.root)?;
    let mut output = String::new();
    frame.run(&program.root.body, &mut output)?;
    Ok(output)
}
