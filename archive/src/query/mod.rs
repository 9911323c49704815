//! The query language: SQL's conditions, over the fields of a visibility record.

mod field;
mod parse;
#[cfg(test)]
mod tests;

use std::{cmp::Ordering, ops::Not};

use regex::Regex;

use self::field::{Field, Value};
pub use self::parse::InvalidQuery;
use crate::{Time, Visibility};

#[derive(Clone, Debug)]
pub struct Query(Condition);

#[derive(Clone, Debug)]
enum Condition {
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Not(Box<Condition>),
    /// True if comparing the field with the operand gives one of the orderings.
    Compare(Field, &'static [Ordering], Operand),
    Like(Field, Regex),
    IsNull(Field),
}

#[derive(Clone, Debug)]
enum Operand {
    Field(Field),
    Text(String),
    Number(f64),
}

/// As in SQL, a comparison with a missing value is neither true nor false. In this order, AND is
/// the minimum and OR the maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Truth {
    False,
    Unknown,
    True,
}

impl From<Option<bool>> for Truth {
    fn from(known: Option<bool>) -> Self {
        match known {
            Some(true) => Self::True,
            Some(false) => Self::False,
            None => Self::Unknown,
        }
    }
}

impl Not for Truth {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::False => Self::True,
            Self::Unknown => Self::Unknown,
            Self::True => Self::False,
        }
    }
}

impl Query {
    pub fn everything() -> Self {
        Self(Condition::All(Vec::new()))
    }

    pub fn with_id(id: &str) -> Self {
        Self(Condition::Compare(Field::Id, &[Ordering::Equal], Operand::Text(id.to_owned())))
    }

    pub(crate) fn matches(&self, task: &Visibility) -> bool {
        self.0.truth(&|test| test.holds_for(task)) == Truth::True
    }

    /// Whether a record that closed from `first` to `last` could match.
    pub(crate) fn may_match(&self, first: Time, last: Time) -> bool {
        self.0.truth(&|test| test.holds_throughout(first, last)) != Truth::False
    }

    /// The id that every match has, if the query plainly names one.
    pub(crate) fn required_id(&self) -> Option<&str> {
        self.0.required_id()
    }
}

impl Condition {
    /// `judge` decides the conditions that have no others in them, or leaves them open.
    fn truth(&self, judge: &impl Fn(&Self) -> Option<bool>) -> Truth {
        let truth = |part: &Self| part.truth(judge);
        match self {
            Self::All(parts) => parts.iter().map(truth).min().unwrap_or(Truth::True),
            Self::Any(parts) => parts.iter().map(truth).max().unwrap_or(Truth::False),
            Self::Not(part) => !truth(part),
            test => judge(test).into(),
        }
    }

    fn holds_for(&self, task: &Visibility) -> Option<bool> {
        match self {
            Self::Compare(field, wanted, operand) => {
                let other = match operand {
                    Operand::Field(other) => other.of(task)?,
                    Operand::Text(text) => Value::Text(text),
                    Operand::Number(number) => Value::Number(*number),
                };
                Some(wanted.contains(&field.of(task)?.partial_cmp(&other)?))
            }
            Self::Like(field, pattern) => {
                Some(matches!(field.of(task)?, Value::Text(text) if pattern.is_match(text)))
            }
            Self::IsNull(field) => Some(field.of(task).is_none()),
            Self::All(_) | Self::Any(_) | Self::Not(_) => None,
        }
    }

    /// `None` unless the close time alone decides, and alike for the whole span.
    fn holds_throughout(&self, first: Time, last: Time) -> Option<bool> {
        let Self::Compare(Field::CloseTime, wanted, Operand::Number(micros)) = self else {
            return None;
        };
        let ordering = |time: Time| (time.micros() as f64).total_cmp(micros);
        let possible = ordering(first)..=ordering(last);
        let mut verdicts = [Ordering::Less, Ordering::Equal, Ordering::Greater]
            .into_iter()
            .filter(|ordering| possible.contains(ordering))
            .map(|ordering| wanted.contains(&ordering));
        let verdict = verdicts.next()?;
        verdicts.all(|other| other == verdict).then_some(verdict)
    }

    fn required_id(&self) -> Option<&str> {
        match self {
            Self::Compare(Field::Id, [Ordering::Equal], Operand::Text(id)) => Some(id),
            Self::All(parts) => parts.iter().find_map(Self::required_id),
            _ => None,
        }
    }
}
