//! Samples as medians and ratios.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::chart;
use super::contender::Contender;
use super::sample::{Figure, Sample};
use super::workload::Workload;

const COMPARED: [Figure; 7] =
    [Figure::Start, Figure::Cpu, Figure::ServerCpu, Figure::Idle, Figure::Peak, Figure::Writes, Figure::Restart];

/// The samples of any number of runs.
#[derive(Debug, Default)]
pub struct Report {
    /// In the order in which they were taken.
    pub samples: Vec<Sample>,
}

/// The runs of one workload against one contender.
pub(super) struct Row<'a> {
    pub workload: Workload,
    pub contender: &'a str,
    samples: Vec<&'a Sample>,
}

impl Row<'_> {
    pub fn median(&self, figure: Figure) -> Option<f64> {
        median(self.values(figure).collect())
    }

    fn values(&self, figure: Figure) -> impl Iterator<Item = f64> {
        self.samples.iter().filter_map(move |sample| sample.figures.get(&figure).copied())
    }

    /// The median, and after it the lowest and the highest value if they differ.
    fn with_spread(&self, figure: Figure) -> Option<String> {
        let values =
            [self.median(figure)?, self.values(figure).reduce(f64::min)?, self.values(figure).reduce(f64::max)?];
        let [median, lowest, highest] = values.map(|value| figure.show(value));
        Some(if lowest == highest { median } else { format!("{median} ({lowest}–{highest})") })
    }

    fn ratio(&self, other: &Self, figure: Figure) -> String {
        let ratio = self.median(figure).zip(other.median(figure).filter(|&base| base > 0.0));
        ratio.map(|(own, base)| format!("{:.3}", own / base)).unwrap_or_default()
    }

    fn cells(&self, others: impl Iterator<Item = String>) -> Vec<String> {
        [self.workload.to_string(), self.contender.to_owned()].into_iter().chain(others).collect()
    }
}

impl Report {
    /// Adds the samples of an earlier `results.json`.
    pub fn merge(&mut self, results: &Path) -> Result<()> {
        let read = || anyhow::Ok(serde_json::from_slice::<Vec<Sample>>(&fs::read(results)?)?);
        self.samples.extend(read().with_context(|| format!("cannot read results from {}", results.display()))?);
        Ok(())
    }

    /// Writes `results.json`, `report.md` and `chart.svg`.
    pub fn save(&self, dir: &Path) -> Result<()> {
        let write = || {
            fs::create_dir_all(dir)?;
            fs::write(dir.join("results.json"), serde_json::to_string_pretty(&self.samples)? + "\n")?;
            fs::write(dir.join("report.md"), self.markdown())?;
            anyhow::Ok(fs::write(dir.join("chart.svg"), chart::draw(&self.rows(), &self.contenders()))?)
        };
        write().with_context(|| format!("cannot write to {}", dir.display()))
    }

    /// Tables of the medians and their spread, of Trainyard's ratios to the others, and of the writes.
    pub fn markdown(&self) -> String {
        let rows = self.rows();
        format!(
            "## Medians\n\n{}\n## Trainyard's figure over the contender's\n\n{}\n## Writes\n\n{}",
            self.medians(&rows),
            ratios(&rows),
            self.writes(&rows)
        )
    }

    fn contenders(&self) -> Vec<&str> {
        let mut seen = BTreeSet::new();
        self.samples.iter().map(|sample| sample.contender.as_str()).filter(|name| seen.insert(*name)).collect()
    }

    fn rows(&self) -> Vec<Row<'_>> {
        let workloads: BTreeSet<_> = self.samples.iter().map(|sample| sample.workload).collect();
        let row = |workload, contender| {
            let samples = self.samples.iter().filter(|it| it.workload == workload && it.contender == contender);
            Row { workload, contender, samples: samples.collect() }
        };
        let rows = workloads.into_iter().flat_map(|it| self.contenders().into_iter().map(move |name| row(it, name)));
        rows.filter(|row| !row.samples.is_empty()).collect()
    }

    fn medians(&self, rows: &[Row<'_>]) -> String {
        let figures: BTreeSet<Figure> = self.samples.iter().flat_map(|sample| sample.figures.keys().copied()).collect();
        let cells = |row: &Row<'_>| {
            let medians = figures.iter().map(|&figure| row.with_spread(figure).unwrap_or_default());
            row.cells([row.samples.len().to_string()].into_iter().chain(medians))
        };
        table(["Runs"].into_iter().chain(figures.iter().map(|figure| figure.heading())), rows.iter().map(cells))
    }

    fn writes(&self, rows: &[Row<'_>]) -> String {
        let kinds: BTreeSet<&String> = self.samples.iter().flat_map(|sample| sample.writes.keys()).collect();
        let cells = |row: &Row<'_>| {
            let counts =
                |kind| row.samples.iter().map(|it| it.writes.get(kind).map_or(0.0, |&count| count.into())).collect();
            let medians = kinds.iter().filter_map(|&kind| median(counts(kind)));
            row.cells(medians.map(|count| Figure::Writes.show(count)))
        };
        let writers = rows.iter().filter(|row| row.median(Figure::Writes).is_some());
        table(kinds.iter().map(|kind| kind.as_str()), writers.map(cells))
    }
}

fn ratios(rows: &[Row<'_>]) -> String {
    let (ours, theirs): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.contender == Contender::Trainyard.name());
    let cells = |row: &Row<'_>| {
        let own = ours.iter().find(|own| own.workload == row.workload)?;
        Some(row.cells(COMPARED.into_iter().map(|figure| own.ratio(row, figure))))
    };
    let headings = COMPARED.into_iter().filter_map(|figure| figure.heading().split(',').next());
    table(headings, theirs.into_iter().filter_map(cells))
}

fn table<'a>(headings: impl Iterator<Item = &'a str>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let headings: Vec<_> = headings.collect();
    let head =
        format!("| Workload | Contender | {} |\n|---|---|{}\n", headings.join(" | "), "--:|".repeat(headings.len()));
    rows.fold(head, |table, cells| table + "| " + &cells.join(" | ") + " |\n")
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    Some(values.get(values.len().checked_sub(1)? / 2)?.midpoint(*values.get(values.len() / 2)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn saved_runs_merge_into_medians_and_their_ratios() {
        let dir = tempfile::tempdir().unwrap();
        let mut merged = Report::default();
        for (contender, seconds) in
            [("trainyard", 9.0), ("bare", 1.0), ("trainyard", 3.0), ("bare", 3.0), ("trainyard", 1.0)]
        {
            let mut sample = Sample::new("tf-1x2".parse().unwrap(), contender);
            sample.set(Figure::Start, seconds);
            Report { samples: vec![sample] }.save(dir.path()).unwrap();
            merged.merge(&dir.path().join("results.json")).unwrap();
        }
        let text = merged.markdown();
        for row in [
            "| tf-1x2 | trainyard | 3 | 3.00 (1.00–9.00) |",
            "| tf-1x2 | bare | 2 | 2.00 (1.00–3.00) |",
            "| tf-1x2 | bare | 1.500 |",
        ] {
            assert!(text.contains(row), "{text}");
        }
    }
}
