//! Turns a query's text into its condition.

use std::{
    cmp::Ordering::{self, Equal, Greater, Less},
    fmt,
    str::FromStr,
};

use regex::Regex;
use sqlparser::{
    ast::{BinaryOperator, Expr, InTarget, Spanned, UnaryOperator, Value},
    dialect::Dialect,
    parser::{Parser, ParserError},
    tokenizer::{Location, Token, Tokenizer},
};

use super::{
    Condition, Operand, Query,
    field::{FIELDS, Field, FieldType},
};
use crate::Time;

const MAX_BYTES: usize = 64 << 10;
/// Each may deepen the syntax tree by a level. The values of a long IN list do not.
const MAX_WORDS_AND_OPERATORS: usize = 500;
const MAX_NESTING: usize = 40;

/// Names the place, and lists the fields.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct InvalidQuery(String);

type Result<T> = std::result::Result<T, InvalidQuery>;

impl fmt::Display for InvalidQuery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields = FIELDS.map(|field| field.name).join(", ");
        write!(f, "the query is not valid: {}. The fields are {fields}", self.0)
    }
}

impl InvalidQuery {
    fn at(place: Location, problem: impl fmt::Display) -> Self {
        Self(format!("at line {}, column {}: {problem}", place.line.max(1), place.column.max(1)))
    }

    /// The parser's own `Expr::span` recurses, and overflows the stack on a long chain.
    fn about(mut expression: &Expr, problem: impl fmt::Display) -> Self {
        loop {
            expression = match expression {
                Expr::Identifier(name) => return Self::at(name.span.start, problem),
                Expr::Value(value) => return Self::at(value.span.start, problem),
                Expr::Function(call) => return Self::at(call.name.span().start, problem),
                Expr::BinaryOp { left: first, .. }
                | Expr::UnaryOp { expr: first, .. }
                | Expr::ILike { expr: first, .. }
                | Expr::In { expr: first, .. }
                | Expr::Nested(first) => first,
                other => {
                    let text = other.to_string();
                    return Self(format!("at `{}`: {problem}", tds_wire::truncate(&text, 60)));
                }
            };
        }
    }
}

/// Plain SQL, except that double quotes hold text as single ones do.
#[derive(Debug)]
struct EitherQuote;

impl Dialect for EitherQuote {
    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || character == '_'
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        character == '`'
    }
}

impl FromStr for Query {
    type Err = InvalidQuery;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim_start_matches('\u{feff}') {
            text if text.trim().is_empty() => Ok(Self::everything()),
            text => condition(&syntax_tree(text)?).map(Self),
        }
    }
}

fn syntax_tree(text: &str) -> Result<Expr> {
    if text.len() > MAX_BYTES {
        return Err(InvalidQuery(format!("it is longer than {MAX_BYTES} bytes")));
    }
    let tokens = Tokenizer::new(&EitherQuote, text)
        .tokenize_with_location()
        .map_err(|error| InvalidQuery::at(error.location, error.message))?;
    let mut structure = tokens.iter().filter(|token| {
        use Token::{Comma, DoubleQuotedString, Number, SingleQuotedString, Whitespace};
        !matches!(
            token.token,
            Whitespace(_) | Comma | Number(..) | SingleQuotedString(_) | DoubleQuotedString(_)
        )
    });
    if let Some(token) = structure.nth(MAX_WORDS_AND_OPERATORS) {
        let problem = format!("it has over {MAX_WORDS_AND_OPERATORS} words and operators; use IN");
        return Err(InvalidQuery::at(token.span.start, problem));
    }
    let end = tokens.last().map_or(Location::empty(), |token| token.span.end);
    let mut parser = Parser::new(&EitherQuote)
        .with_recursion_limit(MAX_NESTING)
        .with_tokens_with_locations(tokens);
    let tree = parser.parse_expr().map_err(|error| match error {
        ParserError::RecursionLimitExceeded => {
            InvalidQuery(format!("it is nested more than {MAX_NESTING} levels deep"))
        }
        ParserError::ParserError(problem) | ParserError::TokenizerError(problem) => {
            // The parser gives no place for a text that ends too early.
            if problem.contains(" at Line: ") {
                InvalidQuery(problem.replace("Line:", "line").replace("Column:", "column"))
            } else {
                InvalidQuery::at(end, problem)
            }
        }
    })?;
    match parser.peek_token() {
        next if next.token == Token::EOF => Ok(tree),
        next => {
            let problem = format!("expected AND, OR or the end, and found {}", next.token);
            Err(InvalidQuery::at(next.span.start, problem))
        }
    }
}

fn condition(expression: &Expr) -> Result<Condition> {
    let (negated, condition) = match expression {
        Expr::Nested(inner) => return condition(inner),
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => (true, condition(expr)?),
        Expr::BinaryOp { op: op @ BinaryOperator::And, .. } => {
            (false, Condition::All(chain(expression, op)?))
        }
        Expr::BinaryOp { op: op @ BinaryOperator::Or, .. } => {
            (false, Condition::Any(chain(expression, op)?))
        }
        Expr::BinaryOp { left, op, right } => (false, comparison(left, op, right)?),
        Expr::Between { expr, negated, low, high } => {
            let ends = [(&[Greater, Equal], low), (&[Less, Equal], high)];
            let ends = ends.into_iter().map(|(wanted, end)| compare(expr, wanted, end));
            (*negated, Condition::All(ends.collect::<Result<_>>()?))
        }
        Expr::In { expr, target: InTarget::List(values), negated, global: false } => {
            let values = values.iter().map(|value| compare(expr, &[Equal], value));
            (*negated, Condition::Any(values.collect::<Result<_>>()?))
        }
        Expr::Like { negated, any: false, expr, pattern, escape_char } => {
            (*negated, like(expr, pattern, escape_char.as_deref())?)
        }
        Expr::IsNull(expr) => (false, Condition::IsNull(field(expr)?)),
        Expr::IsNotNull(expr) => (true, Condition::IsNull(field(expr)?)),
        other => {
            let problem = "expected a comparison, IN, BETWEEN, LIKE or IS NULL";
            return Err(InvalidQuery::about(other, problem));
        }
    };
    Ok(if negated { Condition::Not(Box::new(condition)) } else { condition })
}

/// The parts of `a AND b AND c`, or of the same with OR.
fn chain(mut rest: &Expr, joint: &BinaryOperator) -> Result<Vec<Condition>> {
    let mut parts = Vec::new();
    while let Expr::BinaryOp { left, op, right } = rest
        && op == joint
    {
        parts.push(right.as_ref());
        rest = left;
    }
    std::iter::once(rest).chain(parts.into_iter().rev()).map(condition).collect()
}

fn comparison(left: &Expr, operator: &BinaryOperator, right: &Expr) -> Result<Condition> {
    let [wanted, mirrored]: [&[Ordering]; 2] = match operator {
        BinaryOperator::Eq => [&[Equal], &[Equal]],
        BinaryOperator::NotEq => [&[Less, Greater], &[Less, Greater]],
        BinaryOperator::Lt => [&[Less], &[Greater]],
        BinaryOperator::LtEq => [&[Less, Equal], &[Greater, Equal]],
        BinaryOperator::Gt => [&[Greater], &[Less]],
        BinaryOperator::GtEq => [&[Greater, Equal], &[Less, Equal]],
        other => {
            let problem = format!("{other} is not a comparison: use =, !=, <, <=, > or >=");
            return Err(InvalidQuery::about(left, problem));
        }
    };
    match (left, right) {
        (Expr::Value(_) | Expr::TypedString(_), Expr::Identifier(_)) => {
            compare(right, mirrored, left)
        }
        _ => compare(left, wanted, right),
    }
}

fn compare(subject: &Expr, wanted: &'static [Ordering], other: &Expr) -> Result<Condition> {
    let field = field(subject)?;
    let operand = operand(field.kind, other).map_err(|hint| InvalidQuery::about(other, hint))?;
    Ok(Condition::Compare(field, wanted, operand))
}

fn field(expression: &Expr) -> Result<Field> {
    let name = match expression {
        Expr::Identifier(identifier) => Some(&identifier.value),
        Expr::Value(value) => match &value.value {
            Value::DoubleQuotedString(name) => Some(name),
            _ => None,
        },
        _ => None,
    };
    let name = name.ok_or_else(|| InvalidQuery::about(expression, "expected a field"))?;
    Field::named(name)
        .ok_or_else(|| InvalidQuery::about(expression, format!("there is no field {name:?}")))
}

fn operand(kind: FieldType, expression: &Expr) -> std::result::Result<Operand, String> {
    let found = match (kind, expression, quoted(expression)) {
        (_, Expr::Identifier(name), _) => {
            Field::named(&name.value).filter(|field| field.kind == kind).map(Operand::Field)
        }
        (FieldType::Text, _, text) => text.map(|text| Operand::Text(text.to_owned())),
        (FieldType::Number, _, text) => {
            let number = text.map_or_else(|| expression.to_string(), str::to_owned);
            number.parse().ok().filter(|number: &f64| number.is_finite()).map(Operand::Number)
        }
        (FieldType::Time, _, Some(text)) => {
            let time = text.parse::<Time>().map_err(|error| error.to_string())?;
            Some(Operand::Number(time.micros() as f64))
        }
        (FieldType::Duration, _, Some(text)) => tds_config::parse_duration(text)
            .map(|duration| Operand::Number(duration.as_nanos() as f64 / 1000.0)),
        (FieldType::Time | FieldType::Duration, _, None) => None,
    };
    let expected = match kind {
        FieldType::Text => "text in quotes, such as 'failed'",
        FieldType::Number => "a number",
        FieldType::Time => "a time in quotes, such as '2026-12-01 08:30'",
        FieldType::Duration => "a duration in quotes and with a unit, such as '5s' or '250ms'",
    };
    found.ok_or_else(|| format!("expected {expected}"))
}

/// The text of `'…'`, `"…"` or `TIMESTAMP '…'`.
fn quoted(expression: &Expr) -> Option<&str> {
    let value = match expression {
        Expr::Value(value) => value,
        Expr::TypedString(typed) => &typed.value,
        _ => return None,
    };
    match &value.value {
        Value::SingleQuotedString(text) | Value::DoubleQuotedString(text) => Some(text),
        _ => None,
    }
}

fn like(subject: &Expr, pattern: &Expr, escape: Option<&Expr>) -> Result<Condition> {
    let field = field(subject)?;
    if field.kind != FieldType::Text {
        return Err(InvalidQuery::about(subject, "LIKE needs a field that holds text"));
    }
    let wrong = |problem| InvalidQuery::about(pattern, problem);
    let escape = escape.map(|escape| quoted(escape).and_then(|text| text.parse::<char>().ok()));
    let escape = escape.map(|one| one.ok_or_else(|| wrong("ESCAPE takes one character in quotes")));
    let escape = escape.transpose()?;
    let mut characters = quoted(pattern).ok_or_else(|| wrong("expected text in quotes"))?.chars();
    let mut regex = String::from("(?s)^");
    while let Some(character) = characters.next() {
        let literal = |character: char| regex::escape(&character.to_string());
        regex += &match character {
            _ if Some(character) == escape => {
                literal(characters.next().ok_or_else(|| wrong("it ends with its ESCAPE"))?)
            }
            '%' => ".*".to_owned(),
            '_' => ".".to_owned(),
            _ => literal(character),
        };
    }
    let regex = Regex::new(&(regex + "$")).map_err(|_| wrong("the pattern is too long"))?;
    Ok(Condition::Like(field, regex))
}
