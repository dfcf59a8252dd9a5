//! `argosy cost`: the CPU, memory and GPU time that workflows' pods have requested. It only reads.

mod estimate;
mod gather;
mod report;
mod tally;

use anyhow::ensure;
use jiff::Timestamp;

use self::gather::Selection;
use self::report::{Prices, Report};
use self::tally::{Dimension, Tally};
use crate::cluster::selector::Selector;
use crate::cluster::{self, store::Store};
use crate::dates::{self, Edge};
use crate::offline::parse_pair;
use crate::{Outcome, output};

const EXAMPLES: &str = "\
Examples:
  argosy cost etl-x7k2p                                    one workflow, step by step
  argosy cost -n team --since '7d ago' --by template
  argosy cost -A --by label:team --price cpu=0.04 --price memory=0.005 --price gpu=2.5
  argosy cost -A --since 2026-03 --until 2026-03 --by namespace,template -o csv

Exit status: 0 if all was counted, 1 if the archive or some workflows could not be read, 2 if nothing could.";

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    Yaml,
    Csv,
}

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    /// One workflow's name, or @latest [default: all of the namespace, live and archived]
    workflow: Option<String>,
    /// What to add up by: step, template, workflow, namespace or label:KEY, or several of those
    /// [default: step for one workflow, namespace with -A, and otherwise template]
    #[arg(long, value_name = "WHAT", value_delimiter = ',', value_parser = Dimension::parse)]
    by: Vec<Dimension>,
    /// Count the workflows of all namespaces
    #[arg(short = 'A', long, conflicts_with = "workflow")]
    all_namespaces: bool,
    /// Count only the workflows with these labels, as in team=data,tier!=test
    #[arg(short = 'l', long, value_name = "SELECTOR", value_parser = Selector::parse, conflicts_with = "workflow")]
    selector: Option<Selector>,
    /// Count only the steps that began at this time or later
    #[arg(long, value_name = "DATE")]
    since: Option<String>,
    /// Count only the steps that began by this time, or by the end of this day
    #[arg(long, value_name = "DATE")]
    until: Option<String>,
    /// The price of an hour of one core (cpu), one GiB (memory), one GPU (gpu), or one of another resource
    #[arg(long = "price", value_name = "RESOURCE=PRICE", value_parser = parse_pair)]
    prices: Vec<(String, String)>,
    /// Leave the archive out
    #[arg(long)]
    no_archive: bool,
    /// The format of the output
    #[arg(short = 'o', long = "output", value_name = "FORMAT", default_value = "text")]
    format: Format,
    #[command(flatten)]
    cluster: cluster::Flags,
    #[command(flatten)]
    store: Store,
}

pub(crate) fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    let (zone, now) = (argosy_runtime::local_zone()?, Timestamp::now());
    let moment =
        |text: &Option<String>, edge| text.as_deref().map(|text| dates::parse(text, &zone, now, edge)).transpose();
    let (since, until) = (moment(&arguments.since, Edge::Start)?, moment(&arguments.until, Edge::End)?);
    ensure!(since.zip(until).is_none_or(|(since, until)| since <= until), "--since is after --until");
    let prices = Prices::parse(&arguments.prices)?;
    let dimensions = match (&arguments.by[..], &arguments.workflow) {
        ([], Some(_)) => vec![Dimension::Step],
        ([], None) => vec![if arguments.all_namespaces { Dimension::Namespace } else { Dimension::Template }],
        (given, _) => given.to_vec(),
    };
    let selection = Selection {
        workflow: arguments.workflow,
        all_namespaces: arguments.all_namespaces,
        selector: arguments.selector.unwrap_or_default(),
        reads_archive: !arguments.no_archive,
    };
    let mut tally = Tally::new(dimensions, since, until, now);
    let gaps = arguments.cluster.run(async |cluster| {
        let _progress = output::progress("Reading the workflows");
        selection.gather(cluster, &arguments.store, &mut tally).await
    })?;
    let report = Report::new(tally, prices, gaps);
    match arguments.format {
        Format::Text => output::print(&report.text())?,
        Format::Json => output::print_data(&output::json(&report)?)?,
        Format::Yaml => output::print_data(&output::yaml(&report)?)?,
        Format::Csv => {
            output::print_data(&report.csv()?)?;
            report.remarks().iter().for_each(|remark| output::note(remark));
        }
    }
    Ok(Outcome::findings_if(!report.not_counted.is_empty()))
}
