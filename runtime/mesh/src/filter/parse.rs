//! The grammar of filters.

use super::tokens::{Mistake, Token, tokens};
use super::{Field, Filter, Like, Literal, Op, Test};
use crate::SyntaxError;

const MAX_LENGTH: usize = 16 << 10;
/// How deep brackets and `NOT` may nest.
const MAX_DEPTH: usize = 32;

type Parsed<T> = Result<T, Mistake>;

pub fn parse(text: &str) -> Result<Filter, SyntaxError> {
    let parse = || {
        if text.len() > MAX_LENGTH {
            return Err((MAX_LENGTH, format!("it is longer than {MAX_LENGTH} bytes")));
        }
        let mut parser = Parser(tokens(text)?.into_iter().rev().collect());
        let filter = parser.any(0)?;
        match parser.peek() {
            Token::End => Ok(filter),
            Token::Sign(")") => parser.wrong("this bracket was not opened"),
            _ => parser.wrong("expected AND, OR or the end"),
        }
    };
    parse().map_err(|(at, cause)| SyntaxError::new("filter", text, at, &cause))
}

/// The tokens that are left, last first. The end is never taken off.
struct Parser(Vec<(usize, Token)>);

impl Parser {
    fn peek(&self) -> &Token {
        &self.0[self.0.len() - 1].1
    }

    fn wrong<T>(&self, cause: impl Into<String>) -> Parsed<T> {
        Err((self.0[self.0.len() - 1].0, cause.into()))
    }

    /// Goes past the token that `made` was made of.
    fn past<T>(&mut self, made: T) -> Parsed<T> {
        self.0.pop();
        Ok(made)
    }

    fn skip(&mut self, sign: &'static str) -> bool {
        self.0.pop_if(|(_, token)| *token == Token::Sign(sign)).is_some()
    }

    fn expect(&mut self, sign: &'static str) -> Parsed<()> {
        if self.skip(sign) { Ok(()) } else { self.wrong(format!("expected `{sign}`")) }
    }

    /// One part stands for itself.
    fn list(
        &mut self,
        sign: &'static str,
        join: fn(Vec<Filter>) -> Filter,
        mut part: impl FnMut(&mut Self) -> Parsed<Filter>,
    ) -> Parsed<Filter> {
        let mut parts = vec![part(self)?];
        while self.skip(sign) {
            parts.push(part(self)?);
        }
        parts.shrink_to_fit();
        Ok(<[Filter; 1]>::try_from(parts).map_or_else(join, |[only]| only))
    }

    fn any(&mut self, depth: usize) -> Parsed<Filter> {
        self.list("OR", Filter::Any, |it| it.list("AND", Filter::All, |it| it.factor(depth)))
    }

    fn factor(&mut self, depth: usize) -> Parsed<Filter> {
        if depth == MAX_DEPTH && matches!(self.peek(), Token::Sign("NOT" | "(")) {
            return self.wrong(format!("brackets and NOT nest more than {MAX_DEPTH} deep"));
        }
        if self.skip("NOT") {
            return self.factor(depth + 1).map(Filter::negated);
        }
        if self.skip("(") {
            let inner = self.any(depth + 1)?;
            return self.expect(")").map(|()| inner);
        }
        match self.peek().clone() {
            Token::Field(field) => self.past(()).and_then(|()| self.condition(field)),
            Token::Literal(literal) => {
                self.past(())?;
                let Token::Op(op) = *self.peek() else {
                    return self.wrong("expected a comparison");
                };
                self.past(())?;
                let Token::Field(field) = self.peek().clone() else {
                    return self.wrong("expected a field");
                };
                self.past(Filter::Test(field, Test::Compare(op.mirrored(), literal)))
            }
            _ => self.wrong("expected a field, a value, NOT or `(`"),
        }
    }

    fn condition(&mut self, field: Field) -> Parsed<Filter> {
        if let Token::Op(op) = *self.peek() {
            return self.past(()).and_then(|()| self.compare(&field, op));
        }
        if self.skip("IS") {
            let null = !self.skip("NOT");
            return self.expect("NULL").map(|()| Filter::Test(field, Test::Null(null)));
        }
        let negated = self.skip("NOT");
        let filter = if self.skip("IN") {
            self.expect("(")?;
            let any = self.list(",", Filter::Any, |it| it.compare(&field, Op::EQUAL))?;
            self.expect(")").map(|()| any)?
        } else if self.skip("BETWEEN") {
            let least = self.compare(&field, Op::AT_LEAST)?;
            self.expect("AND")?;
            Filter::All(vec![least, self.compare(&field, Op::AT_MOST)?])
        } else if self.skip("LIKE") {
            Filter::Test(field, Test::Like(true, self.like()?))
        } else if negated {
            return self.wrong("expected IN, BETWEEN or LIKE");
        } else if matches!(self.peek(), Token::Sign("AND" | "OR" | ")") | Token::End) {
            Filter::Test(field, Test::Compare(Op::EQUAL, Literal::Bool(true)))
        } else {
            return self.wrong("expected a comparison, IN, BETWEEN, LIKE or IS");
        };
        Ok(if negated { filter.negated() } else { filter })
    }

    fn compare(&mut self, field: &Field, op: Op) -> Parsed<Filter> {
        let test = match self.peek().clone() {
            Token::Literal(literal) => Test::Compare(op, literal),
            Token::Field(other) => Test::CompareWith(op, other),
            Token::Sign("NULL") => {
                return self.wrong("nothing equals NULL: write IS NULL or IS NOT NULL");
            }
            _ => return self.wrong("expected a value or a field"),
        };
        self.past(Filter::Test(field.clone(), test))
    }

    fn like(&mut self) -> Parsed<Like> {
        match self.peek() {
            Token::Literal(Literal::Text(text)) if text.len() > Like::MAX => {
                self.wrong(format!("the pattern is longer than {} bytes", Like::MAX))
            }
            Token::Literal(Literal::Text(text)) => match Like::new(text) {
                Some(like) => self.past(like),
                None => self.wrong("the pattern ends in a backslash"),
            },
            _ => self.wrong("expected a pattern between two '"),
        }
    }
}
