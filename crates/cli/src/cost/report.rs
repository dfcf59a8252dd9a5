//! The sums with their prices, as data, as a table and as CSV.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use jiff::SignedDuration;
use serde::Serialize;

use super::tally::{Spent, Sum, Tally};
use crate::output::{self, Tone, count, plain};

const GIBIBYTE: f64 = 1024.0 * 1024.0 * 1024.0;
const HOUR: f64 = 3600.0;
const GPU: &str = "gpu";
const MOST_GAPS_SHOWN: usize = 10;

/// By resource, for one hour.
#[derive(Serialize)]
pub(super) struct Prices(BTreeMap<String, f64>);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    by: Vec<String>,
    workflows: usize,
    prices: Prices,
    /// The dearest first, or without prices those with the most CPU time.
    rows: Vec<Row>,
    total: Row,
    pub not_counted: Vec<String>,
    #[serde(skip)]
    without_requests: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    /// The value for each entry of `by`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    key: Vec<String>,
    pods: usize,
    estimated_pods: usize,
    work: Part,
    pod_start: Part,
    #[serde(skip_serializing_if = "Option::is_none")]
    cost: Option<f64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Part {
    seconds: f64,
    cpu_core_seconds: f64,
    #[serde(rename = "memoryGiBSeconds")]
    memory_gib_seconds: f64,
    gpu_seconds: f64,
    /// The other resources, in GiB where they are bytes.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    other_seconds: BTreeMap<String, f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cost: Option<f64>,
}

fn is_gpu(resource: &str) -> bool {
    resource.split_once('/').is_some_and(|(vendor, name)| {
        vendor.starts_with("gpu.") || name.starts_with(GPU) && !name.contains("mem") || name.starts_with("mig-")
    })
}

fn is_bytes(resource: &str) -> bool {
    matches!(resource, "memory" | "ephemeral-storage") || resource.starts_with("hugepages-")
}

impl Prices {
    pub(super) fn parse(given: &[(String, String)]) -> Result<Self> {
        let price = |(resource, text): &(String, String)| {
            let resource = resource.to_lowercase();
            let is_known = ["cpu", GPU].contains(&resource.as_str()) || is_bytes(&resource) || resource.contains('/');
            ensure!(
                is_known,
                "--price {resource}: expected cpu, memory, gpu, ephemeral-storage or a name such as google.com/tpu"
            );
            let number = text.trim().trim_start_matches(['$', '€', '£']).parse().ok();
            let number = number.filter(|number: &f64| number.is_finite() && *number >= 0.0);
            Ok((
                resource.clone(),
                number.with_context(|| format!("--price {resource}: {text:?} is no price, such as 0.04"))?,
            ))
        };
        given.iter().map(price).collect::<Result<_>>().map(Self)
    }

    fn part(&self, spent: &Spent) -> Part {
        let in_units =
            |(name, amount): (&String, &f64)| (name.clone(), if is_bytes(name) { amount / GIBIBYTE } else { *amount });
        let mut resources: BTreeMap<String, f64> = spent.resources.iter().map(in_units).collect();
        let price = |name: &str| self.0.get(name).or(self.0.get(GPU).filter(|_| is_gpu(name))).unwrap_or(&0.0);
        let cost = resources.iter().fold(0.0, |cost, (name, seconds)| cost + price(name) * seconds / HOUR);
        Part {
            seconds: rounded(spent.seconds),
            cpu_core_seconds: rounded(resources.remove("cpu").unwrap_or(0.0)),
            memory_gib_seconds: rounded(resources.remove("memory").unwrap_or(0.0)),
            gpu_seconds: rounded(
                resources.extract_if(.., |name, _| is_gpu(name)).fold(0.0, |sum, (_, more)| sum + more),
            ),
            other_seconds: resources,
            cost: (!self.0.is_empty()).then(|| rounded(cost)),
        }
    }

    fn row(&self, key: Vec<String>, sum: &Sum) -> Row {
        let (work, pod_start) = (self.part(&sum.work), self.part(&sum.start));
        let cost = work.cost.zip(pod_start.cost).map(|(work, start)| rounded(work + start));
        Row { key, pods: sum.pods, estimated_pods: sum.estimated, work, pod_start, cost }
    }
}

/// To nine significant digits, which leaves out the noise of adding fractions.
fn rounded(number: f64) -> f64 {
    format!("{number:.8e}").parse().unwrap_or(number)
}

impl Report {
    pub(super) fn new(tally: Tally, prices: Prices, not_counted: Vec<String>) -> Self {
        let mut rows = Vec::from_iter(tally.sums.into_iter().map(|(key, sum)| prices.row(key, &sum)));
        let weight = |row: &Row| {
            [row.cost.unwrap_or(0.0), row.work.cpu_core_seconds + row.pod_start.cpu_core_seconds, row.work.seconds]
        };
        rows.sort_by(|one, other| weight(other).partial_cmp(&weight(one)).unwrap_or(std::cmp::Ordering::Equal));
        Self {
            by: tally.dimensions.iter().map(ToString::to_string).collect(),
            workflows: tally.workflows,
            rows,
            total: prices.row(Vec::new(), &tally.total),
            prices,
            not_counted,
            without_requests: tally.total.without_requests,
        }
    }

    pub(super) fn text(&self) -> String {
        let mut lines = Vec::new();
        if self.rows.is_empty() {
            lines.push("No pod of these workflows has run.".to_owned());
        } else {
            lines.push(self.table());
            let (pods, workflows) = (count(self.total.pods, "pod"), count(self.workflows, "workflow"));
            lines.push(format!(
                "{pods} of {workflows}. CPU is the time of one core, and memory of one GiB, as requested."
            ));
        }
        lines.extend(self.remarks());
        lines.join("\n") + "\n"
    }

    fn table(&self) -> String {
        let has_gpu = self.total.work.gpu_seconds + self.total.pod_start.gpu_seconds > 0.0;
        let times = |part: &Part| {
            let all = [part.seconds, part.cpu_core_seconds, part.memory_gib_seconds].into_iter();
            all.chain(has_gpu.then_some(part.gpu_seconds)).map(time).chain(part.cost.map(money))
        };
        let titles = |first: &'static str| {
            [first, "CPU", "MEMORY"].into_iter().chain(has_gpu.then_some("GPU")).chain(self.total.cost.map(|_| "COST"))
        };
        let head = self.by.iter().map(|by| by.strip_prefix("label:").map_or_else(|| by.to_uppercase(), String::from));
        let rest = ["PODS", "│"].into_iter().chain(titles("WORK")).chain(["│"]).chain(titles("POD START"));
        let rest = rest.chain(self.total.cost.into_iter().flat_map(|_| ["│", "IN ALL"]));
        let mut rows = vec![Vec::from_iter(head.chain(rest.map(String::from)).map(|title| Tone::Faint.paint(title)))];
        for row in self.rows.iter().chain([&self.total]) {
            let key = (0..self.by.len()).map(|index| match row.key.get(index).map(String::as_str) {
                Some("") => Tone::Faint.paint("(none)"),
                Some(value) => plain(value).into_owned(),
                None => {
                    if index == 0 {
                        Tone::Strong.paint("in all")
                    } else {
                        String::new()
                    }
                }
            });
            let bar = || Tone::Faint.paint("│");
            let cells = key
                .chain([row.pods.to_string(), bar()])
                .chain(times(&row.work))
                .chain([bar()])
                .chain(times(&row.pod_start));
            rows.push(cells.chain(row.cost.into_iter().flat_map(|cost| [bar(), money(cost)])).collect());
        }
        output::table(&rows)
    }

    pub(super) fn remarks(&self) -> Vec<String> {
        let note = |text: String| format!("{} {text}", Tone::Faint.paint("note:"));
        let mut remarks = Vec::new();
        if self.total.estimated_pods > 0 {
            let pods = count(self.total.estimated_pods, "pod");
            remarks.push(note(format!(
                "{pods} left no record: the requests are the template's, and the start counts as work"
            )));
        }
        if self.without_requests > 0 {
            remarks.push(note(format!(
                "{} requested nothing, so only the time counts",
                count(self.without_requests, "pod")
            )));
        }
        let more = self.not_counted.len().checked_sub(MOST_GAPS_SHOWN + 1).map(|more| format!("{} more", more + 1));
        let gaps = self.not_counted.iter().take(MOST_GAPS_SHOWN).chain(&more);
        remarks.extend(gaps.map(|gap| format!("{} did not count {}", Tone::Warning.paint("warning:"), plain(gap))));
        remarks
    }

    pub(super) fn csv(&self) -> Result<String> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        let has_prices = self.total.cost.is_some();
        let titles = ["seconds", "cpu_core_seconds", "memory_gib_seconds", "gpu_seconds"]
            .into_iter()
            .chain(has_prices.then_some("cost"));
        let parts = ["work", "pod_start"]
            .into_iter()
            .flat_map(|part| titles.clone().map(move |title| format!("{part}_{title}")));
        let head = self.by.iter().cloned().chain(["pods", "estimated_pods"].map(String::from)).chain(parts);
        writer.write_record(head.chain(has_prices.then(|| "cost".to_owned())))?;
        for row in &self.rows {
            let numbers = |part: &Part| {
                [part.seconds, part.cpu_core_seconds, part.memory_gib_seconds, part.gpu_seconds]
                    .into_iter()
                    .chain(part.cost)
            };
            let numbers =
                numbers(&row.work).chain(numbers(&row.pod_start)).chain(row.cost).map(|number| number.to_string());
            let counts = [row.pods, row.estimated_pods].map(|count| count.to_string());
            writer.write_record(row.key.iter().map(|value| as_text(value)).chain(counts).chain(numbers))?;
        }
        Ok(String::from_utf8(writer.into_inner()?)?)
    }
}

/// A spreadsheet would run a cell that begins like a formula.
fn as_text(cell: &str) -> String {
    if cell.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{cell}") } else { cell.to_owned() }
}

/// With at least two significant digits.
fn digits(number: f64, least: usize) -> String {
    let decimals = if number > 0.0 { (1.0 - number.log10().floor()).clamp(0.0, 12.0) as usize } else { 0 };
    format!("{number:.0$}", decimals.max(least))
}

/// Long times stay in hours, by which they are priced.
fn time(seconds: f64) -> String {
    match seconds {
        ..60.0 => digits(seconds, 0) + "s",
        ..HOUR => output::duration(SignedDuration::from_secs(seconds.round() as i64)),
        _ => format!("{:.1}h", seconds / HOUR),
    }
}

fn money(amount: f64) -> String {
    digits(amount, 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_small_shows_as_zero() {
        assert_eq!(
            [0.0, 0.0031, 0.5, 12.4, 200.0, 90_000.0].map(time),
            ["0s", "0.0031s", "0.50s", "12s", "3m20s", "25.0h"]
        );
        assert_eq!([0.0, 0.000_012_3, 1234.567].map(money), ["0.00", "0.000012", "1234.57"]);
    }

    #[test]
    fn a_gpus_own_price_comes_before_that_of_all() {
        let given = [("cpu", "$0.04"), ("memory", "0.01"), ("GPU", "2"), ("amd.com/gpu", "1")];
        let prices = Prices::parse(&given.map(|(name, price)| (name.to_owned(), price.to_owned()))).unwrap();
        let amounts = [("cpu", 1.0), ("memory", 2.0 * GIBIBYTE), ("nvidia.com/gpu", 1.0), ("amd.com/gpu", 1.0)];
        let part = prices
            .part(&Spent { seconds: HOUR, resources: amounts.map(|(name, it)| (name.to_owned(), it * HOUR)).into() });
        assert_eq!((part.cost, part.gpu_seconds, part.memory_gib_seconds), (Some(3.06), 7200.0, 7200.0));
    }

    #[test]
    fn no_cell_is_a_formula() {
        assert_eq!(["=1+1", "-x", "load"].map(as_text), ["'=1+1", "'-x", "load"]);
    }
}
