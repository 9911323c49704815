//! What a scenario found, and whether that meets its targets.

use std::fmt;

use serde::Serialize;

use crate::statistics::median;

/// One figure of tds, beside the figure that it is judged against.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub name: String,
    pub unit: &'static str,
    pub tds: f64,
    pub baseline: f64,
    /// What the baseline is.
    pub against: &'static str,
    #[serde(skip)]
    pub target: Target,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    /// The row only informs.
    None,
    RatioAtLeast(f64),
    RatioAtMost(f64),
    /// For the figure of tds itself, as is `Around`.
    AtMost(f64),
    Around {
        value: f64,
        tolerance: f64,
    },
}

impl Row {
    pub fn new(name: impl Into<String>, unit: &'static str, tds: f64) -> Self {
        Self { name: name.into(), unit, tds, baseline: 0.0, against: "", target: Target::None }
    }

    pub fn against(self, against: &'static str, baseline: f64) -> Self {
        Self { against, baseline, ..self }
    }

    pub fn target(self, target: Target) -> Self {
        Self { target, ..self }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => Ok(()),
            Self::RatioAtLeast(ratio) => write!(f, ">= {ratio}x"),
            Self::RatioAtMost(ratio) => write!(f, "<= {ratio}x"),
            Self::AtMost(value) => write!(f, "<= {value}"),
            Self::Around { value, tolerance } => write!(f, "{value} +/- {tolerance}"),
        }
    }
}

/// The medians of all runs.
#[derive(Debug, Serialize)]
pub struct Report {
    pub runs: usize,
    pub rows: Vec<Verdict>,
}

#[derive(Debug, Serialize)]
pub struct Verdict {
    #[serde(flatten)]
    pub row: Row,
    /// `tds` over `baseline`, unless that is 0.
    pub ratio: Option<f64>,
    pub target: String,
    /// `None` if there is no target.
    pub met: Option<bool>,
}

impl Report {
    /// Rows of different runs belong together if they have the same name.
    pub fn of(runs: &[Vec<Row>]) -> Self {
        let combine = |first: &Row| {
            let same = || runs.iter().flatten().filter(|row| row.name == first.name);
            Verdict::on(Row {
                tds: median(same().map(|row| row.tds)).unwrap_or(first.tds),
                baseline: median(same().map(|row| row.baseline)).unwrap_or(first.baseline),
                ..first.clone()
            })
        };
        Self { runs: runs.len(), rows: runs.iter().take(1).flatten().map(combine).collect() }
    }
}

impl Verdict {
    fn on(row: Row) -> Self {
        let met = match row.target {
            Target::None => None,
            Target::RatioAtLeast(ratio) => Some(row.tds >= ratio * row.baseline),
            Target::RatioAtMost(ratio) => Some(row.tds <= ratio * row.baseline),
            Target::AtMost(value) => Some(row.tds <= value),
            Target::Around { value, tolerance } => Some((row.tds - value).abs() <= tolerance),
        };
        let ratio = Some(row.tds / row.baseline).filter(|ratio| ratio.is_finite());
        Self { ratio, target: row.target.to_string(), met, row }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(tds: f64, baseline: f64, target: Target) -> Row {
        Row::new("sdk", "ms", tds).against("direct", baseline).target(target)
    }

    #[test]
    fn each_side_is_the_median_of_its_runs() {
        let runs = [(9.0, 1.0), (100.0, 3.0), (8.0, 4.0)]
            .map(|(tds, baseline)| vec![row(tds, baseline, Target::None)]);
        let [verdict] = &Report::of(&runs).rows[..] else { panic!("one name makes one row") };
        assert_eq!((verdict.row.tds, verdict.row.baseline, verdict.ratio), (9.0, 3.0, Some(3.0)));
    }

    #[test]
    fn every_kind_of_target_can_be_met_and_missed() {
        for (target, good, bad) in [
            (Target::RatioAtLeast(2.0), 20.0, 19.0),
            (Target::RatioAtMost(0.5), 5.0, 6.0),
            (Target::AtMost(3.0), 3.0, 4.0),
            (Target::Around { value: 50.0, tolerance: 5.0 }, 55.0, 44.0),
        ] {
            let met = |tds| Verdict::on(row(tds, 10.0, target)).met;
            assert_eq!((met(good), met(bad)), (Some(true), Some(false)), "{target}");
        }
    }
}
