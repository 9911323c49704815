//! The query language: SQL's conditions, over the fields of a visibility record.

mod field;
mod parse;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;

use regex::Regex;

use self::field::{CLOSE_TIME, Field, ID, Value};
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

impl Query {
    pub fn everything() -> Self {
        Self(Condition::All(Vec::new()))
    }

    pub fn with_id(id: &str) -> Self {
        Self(Condition::Compare(ID, &[Ordering::Equal], Operand::Text(id.to_owned())))
    }

    pub(crate) fn matches(&self, task: &Visibility) -> bool {
        self.0.truth(&|test| test.holds_for(task)) == Some(true)
    }

    /// Whether a record that closed from `first` to `last` could match.
    pub(crate) fn may_match(&self, first: Time, last: Time) -> bool {
        self.0.truth(&|test| test.holds_throughout(first, last)) != Some(false)
    }

    /// The id that every match has, if the query plainly names one.
    pub(crate) fn required_id(&self) -> Option<&str> {
        self.0.required_id()
    }
}

impl Condition {
    /// `judge` decides the conditions that have no others in them. As in SQL, a comparison with a
    /// missing value is neither true nor false, which is `None`.
    fn truth(&self, judge: &impl Fn(&Self) -> Option<bool>) -> Option<bool> {
        let truth = |part: &Self| part.truth(judge);
        // With the unknown between false and true, AND is the minimum and OR the maximum.
        let rank = |truth: &Option<bool>| truth.map_or(1, |is_true| if is_true { 2 } else { 0 });
        match self {
            Self::All(parts) => parts.iter().map(truth).min_by_key(rank).unwrap_or(Some(true)),
            Self::Any(parts) => parts.iter().map(truth).max_by_key(rank).unwrap_or(Some(false)),
            Self::Not(part) => truth(part).map(|is_true| !is_true),
            test => judge(test),
        }
    }

    fn holds_for(&self, task: &Visibility) -> Option<bool> {
        match self {
            Self::Compare(field, wanted, operand) => {
                let other = match operand {
                    Operand::Field(other) => (other.of)(task)?,
                    Operand::Text(text) => Value::Text(text),
                    Operand::Number(number) => Value::Number(*number),
                };
                Some(wanted.contains(&(field.of)(task)?.partial_cmp(&other)?))
            }
            Self::Like(field, pattern) => {
                Some(matches!((field.of)(task)?, Value::Text(text) if pattern.is_match(text)))
            }
            Self::IsNull(field) => Some((field.of)(task).is_none()),
            Self::All(_) | Self::Any(_) | Self::Not(_) => None,
        }
    }

    /// `None` unless the close time alone decides, and alike for the whole span.
    fn holds_throughout(&self, first: Time, last: Time) -> Option<bool> {
        let Self::Compare(Field { name: CLOSE_TIME, .. }, wanted, Operand::Number(micros)) = self
        else {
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
            Self::Compare(field, [Ordering::Equal], Operand::Text(id)) if field.name == ID.name => {
                Some(id)
            }
            Self::All(parts) => parts.iter().find_map(Self::required_id),
            _ => None,
        }
    }
}
