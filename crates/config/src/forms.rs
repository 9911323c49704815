//! The forms that a setting's value may have.

use std::{fmt::Display, ops::RangeInclusive, time::Duration};

use config::ValueKind;
use serde_json::{Value, json};
use tds_wire::Name;

use crate::{
    error::Result,
    reader::Field,
    units::{spell_duration, spell_size},
};

const MAX_GROUPS: usize = 16;

type Read<T> = Box<dyn Fn(&Field) -> Result<T> + Send + Sync>;

/// How a value is read and checked, and how the file would spell it.
pub(crate) struct Form<T> {
    pub(crate) read: Read<T>,
    pub(crate) show: Box<dyn Fn(&T) -> Value + Send + Sync>,
}

impl<T: 'static> Form<T> {
    pub(crate) fn new(
        read: impl Fn(&Field) -> Result<T> + Send + Sync + 'static,
        show: impl Fn(&T) -> Value + Send + Sync + 'static,
    ) -> Self {
        Self { read: Box::new(read), show: Box::new(show) }
    }

    /// Also takes `word`, such as `"auto"`, which stands for `None` and undoes an inherited value.
    pub(crate) fn or(self, word: &'static str) -> Form<Option<T>> {
        Form::new(
            move |field| field.word_or(word, &self.read),
            move |value| value.as_ref().map_or(word.into(), &self.show),
        )
    }
}

pub(crate) fn boolean() -> Form<bool> {
    Form::new(|field| field.boolean(), |&value| value.into())
}

pub(crate) fn integer<T>(range: RangeInclusive<T>) -> Form<T>
where
    T: TryFrom<i64> + Into<Value> + PartialOrd + Display + Copy + Send + Sync + 'static,
{
    Form::new(move |field| field.integer(range.clone()), |&number| number.into())
}

pub(crate) fn duration(range: RangeInclusive<Duration>) -> Form<Duration> {
    Form::new(move |field| field.duration(range.clone()), |&time| spell_duration(time).into())
}

pub(crate) fn size() -> Form<usize> {
    Form::new(|field| field.size(), |&bytes| spell_size(bytes).into())
}

pub(crate) fn weight() -> Form<f64> {
    let (least, most) = (0.001, 1_000_000.0);
    let read = move |field: &Field| {
        let weight = match *field.value {
            ValueKind::I64(weight) => Some(weight as f64),
            ValueKind::Float(weight) => Some(weight),
            _ => None,
        };
        weight
            .filter(|weight| (least..=most).contains(weight))
            .ok_or_else(|| field.expected(format!("a number from {least} to {most}")))
    };
    Form::new(read, |&it| if it.fract() == 0.0 { (it as u64).into() } else { it.into() })
}

pub(crate) fn groups() -> Form<Vec<Name>> {
    let read = |field: &Field| {
        let groups = field.list(Field::name)?;
        if groups.len() > MAX_GROUPS {
            return Err(field.error(format!("must have from 1 to {MAX_GROUPS} groups")));
        }
        match groups.iter().enumerate().find(|(index, group)| groups[..*index].contains(group)) {
            Some((_, group)) => Err(field.error(format!("has the group {group} twice"))),
            None => Ok(groups),
        }
    };
    Form::new(read, |groups| json!(groups))
}
