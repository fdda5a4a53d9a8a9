//! Evaluates expressions.

use super::frame::Frame;
use crate::error::{Error, Result};
use crate::python::value::{Args, Comparison, Dict, Key, Operator, Value};
use crate::stack;
use crate::syntax::ast::{Applied, Arguments, Expr, ExprKind, Literal};

impl Frame {
    pub(super) fn evaluate(&self, expression: &Expr) -> Result<Value> {
        stack::check()?;
        self.value_of(&expression.kind)
            .map_err(|error| error.at(expression.line))
    }

    fn value_of(&self, expression: &ExprKind) -> Result<Value> {
        use ExprKind::*;
        match expression {
            Literal(literal) => literal_value(literal),
            Name(name) => self.get(name),
            List(items) => self.each(items).map(Value::list),
            Tuple(items) => self.each(items).map(Value::tuple),
            Dict(pairs) => self.dict(pairs),
            Attribute(value, name) => self.evaluate(value)?.get_attribute(name),
            Item(value, key) => self.evaluate(value)?.get_item(&self.evaluate(key)?),
            Slice(value, bounds) => self.slice(value, bounds),
            Call(callee, arguments) => self.evaluate(callee)?.call(self.arguments(arguments)?),
            Filter(value, applied) | Test(value, applied) => {
                self.apply(applied, self.evaluate(value)?)
            }
            Not(value) => Ok((!self.evaluate(value)?.is_true()).into()),
            Negative(value) => self.evaluate(value)?.negative(),
            Positive(value) => self.evaluate(value)?.positive(),
            Binary(Operator::Power, base, exponent)
                if base.is_constant && !exponent.is_constant =>
            {
                self.power_of_constant(base, exponent)
            }
            Binary(operator, left, right) => {
                operator.apply(&self.evaluate(left)?, &self.evaluate(right)?)
            }
            Concat(parts) => self.concat(parts),
            And(left, right) | Or(left, right) => {
                let left = self.evaluate(left)?;
                match left.is_true() == matches!(expression, And(..)) {
                    true => self.evaluate(right),
                    false => Ok(left),
                }
            }
            Compare(first, rest) => self.compare(first, rest),
            Conditional(test, then, otherwise) => {
                match (self.evaluate(test)?.is_true(), otherwise) {
                    (true, _) => self.evaluate(then),
                    (false, Some(otherwise)) => self.evaluate(otherwise),
                    (false, None) => Ok(Value::undefined(
                        "an inline `if` is false and has no `else`",
                    )),
                }
            }
        }
    }

    fn each(&self, items: &[Expr]) -> Result<Vec<Value>> {
        items.iter().map(|item| self.evaluate(item)).collect()
    }

    fn dict(&self, pairs: &[[Expr; 2]]) -> Result<Value> {
        let mut dict = Dict::default();
        for [key, value] in pairs {
            let (key, value) = (self.evaluate(key)?, self.evaluate(value)?);
            dict.insert(Key::new(key)?, value);
        }
        Ok(dict.into())
    }

    fn slice(&self, value: &Expr, bounds: &[Option<Expr>; 3]) -> Result<Value> {
        let is_constant =
            value.is_constant && bounds.iter().flatten().all(|bound| bound.is_constant);
        let bound = |index: usize| match &bounds[index] {
            Some(bound) => self.evaluate(bound),
            None => Ok(Value::None),
        };
        let value = self.evaluate(value)?;
        match value.slice(&bound(0)?, &bound(1)?, &bound(2)?) {
            // Jinja2's optimiser turns some of these into undefined values.
            Err(error) if is_constant => Err(Error::unsupported(format_args!(
                "a slice of constants that fails ({error})"
            ))),
            result => result,
        }
    }

    /// Jinja2 writes a constant into Python source without parentheses, so `(-2) ** x` is `-(2 ** x)`.
    fn power_of_constant(&self, base: &Expr, exponent: &Expr) -> Result<Value> {
        let (base, exponent) = (self.evaluate(base)?, self.evaluate(exponent)?);
        let power = |base: &Value| Operator::Power.apply(base, &exponent);
        match base.is_number() && base.to_str()?.starts_with('-') {
            true => power(&base.negative()?)?.negative(),
            false => power(&base),
        }
    }

    fn concat(&self, parts: &[Expr]) -> Result<Value> {
        let mut text = String::new();
        for part in self.each(parts)? {
            text.push_str(&part.to_str()?);
        }
        Ok(text.into())
    }

    fn compare(&self, first: &Expr, rest: &[(Comparison, Expr)]) -> Result<Value> {
        let mut left = self.evaluate(first)?;
        for (comparison, right) in rest {
            let right = self.evaluate(right)?;
            if !comparison.holds(&left, &right)? {
                return Ok(false.into());
            }
            left = right;
        }
        Ok(true.into())
    }

    pub(super) fn apply(&self, applied: &Applied, value: Value) -> Result<Value> {
        let arguments = self.arguments(&applied.arguments)?;
        let result = applied.function.clone()?(value, arguments);
        result.map_err(|error| error.within(&applied.name))
    }

    pub(super) fn arguments(&self, arguments: &Arguments) -> Result<Args> {
        let mut values = Args::from(self.each(&arguments.positional)?);
        if let Some(star) = &arguments.star {
            values.positional.extend(self.evaluate(star)?.to_vec()?);
        }
        for (name, value) in &arguments.named {
            values.named.push((name.clone(), self.evaluate(value)?));
        }
        if let Some(double_star) = &arguments.double_star {
            for (name, value) in self.evaluate(double_star)?.dict()? {
                values.insert(name.text()?.into(), value.clone())?;
            }
        }
        Ok(values)
    }
}

fn literal_value(literal: &Literal) -> Result<Value> {
    Ok(match literal {
        Literal::None => Value::None,
        Literal::Bool(value) => (*value).into(),
        Literal::Int(value) => {
            i64::try_from(value).map_or_else(|_| value.clone().into(), Value::Int)
        }
        Literal::Float(value) => (*value).into(),
        Literal::Str(value) => value.clone().into(),
        Literal::Unsupported(error) => return Err(error.clone()),
    })
}
