//! `argosy simulate`: runs a workflow on the controller's own engine, with mocked steps and a simulated clock.

mod causes;
mod cluster;
mod graph;
mod keys;

use std::cell::Cell;

use anyhow::{Context, bail, ensure};
use argosy_core::{Phase, Workflow, WorkflowStatus};

use self::cluster::{Cluster, End, MAX_ATTEMPTS, Simulation};
use self::graph::Graph;
use crate::manifests::rules::SUBDOMAIN;
use crate::manifests::{Finding, Manifests, Object, render_all};
use crate::offline::{self, Case, FileHost, parse_pair, tree};
use crate::output::{self, Tone, count, plain};
use crate::{Outcome, lint};

const EXAMPLES: &str = "\
Examples:
  argosy simulate workflow.yaml -p who=you
  argosy simulate workflow.yaml templates/ --mocks workflow.mocks.yaml
  argosy simulate workflow.yaml -o pods
  TZ=Asia/Tokyo argosy simulate workflow.yaml    # as a controller with that TZ
  argosy simulate workflow.yaml -o dot | dot -Tsvg > workflow.svg

A mock file:
  mocks:
    - {step: fetch, attempt: 0, exitCode: 1}
    - {step: fetch, result: \"12\", duration: 30s}
  expect:
    steps:
      - {step: fetch, phase: Succeeded, attempts: 2}

Exit status: 1 if the workflow is invalid, or does not end as expected (Succeeded, unless the mock file says otherwise);
2 if a mock is missing or the mock file is invalid.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    #[command(flatten)]
    inputs: offline::Flags,
    /// Give the input artifact of this name, by its key in the repository
    #[arg(long = "artifact", value_name = "NAME=KEY", value_parser = parse_pair)]
    artifacts: Vec<(String, String)>,
    /// Exit with 1 for warnings too
    #[arg(long)]
    deny_warnings: bool,
    /// What to print
    #[arg(short = 'o', long = "output", value_name = "FORMAT", default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// The tree that `argo get` would show
    Text,
    /// The finished Workflow; with several cases, one after another
    Json,
    /// The finished Workflow
    Yaml,
    /// The pods that would be made, as YAML
    Pods,
    /// The graph of the nodes, for Mermaid
    Mermaid,
    /// The graph of the nodes, for Graphviz
    Dot,
    /// One file that shows the run: of several cases, the first that fails, or else the first
    Html,
    /// Only what is not as expected
    None,
}

pub(crate) fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    let manifests = Manifests::read(&arguments.inputs.manifests)?;
    let has_warned = Cell::new(false);
    let warn = |text: &str| {
        has_warned.set(has_warned.get() || !text.is_empty());
        arguments.say(text)
    };
    let Some(subject) = arguments.inputs.subject(&manifests, warn)? else {
        return Ok(Outcome::Findings);
    };
    let name = arguments.inputs.name.as_deref();
    ensure!(name.is_none_or(|name| SUBDOMAIN.fits(name)), "--name is not {}: {}", SUBDOMAIN.noun, SUBDOMAIN.help);
    let findings = lint::check_beforehand(&manifests, subject, name.is_some());
    warn(&render_all(&findings))?;
    if findings.iter().any(Finding::is_error) {
        return Ok(Outcome::Findings);
    }
    let cases = arguments.inputs.cases(&manifests)?;
    let (mut failures, mut shown) = (0, None);
    for (position, case) in cases.iter().enumerate() {
        let workflow = arguments.workflow(&manifests, subject, case).map_err(|error| match case.title() {
            Some(title) => error.context(format!("cannot run {title:?}")),
            None => error,
        })?;
        let zone = offline::given_zone()?.unwrap_or_default();
        let mut cluster = Cluster::new(FileHost::new(&manifests, subject, workflow, &case.mocks, zone));
        let keeps_commands = case.expect.as_ref().is_some_and(|expect| expect.asks_for_commands());
        let progress = output::progress("Simulating");
        let simulation = cluster.simulate(arguments.format == Format::Pods, keeps_commands)?;
        drop(progress);
        let is_refused = arguments.show_any_refusal(&manifests, subject, case, &simulation)?;
        if is_refused {
            arguments.say(&(arguments.inputs.submission(case).changes() + &verdict(case, false)))?;
        }
        let fails = is_refused || !arguments.conclude(case, &simulation, position)?;
        if arguments.format == Format::Html && (position == 0 || fails && failures == 0) {
            shown = Some(simulation.workflow);
        }
        failures += usize::from(fails);
    }
    if let Some(workflow) = shown {
        output::print_data(&crate::ui::export_offline(workflow, None))?;
    }
    if cases.len() > 1 {
        let verdict =
            if failures == 0 { Tone::Good.paint("all pass") } else { Tone::Bad.paint(format!("{failures} failed")) };
        arguments.say(&format!("\n{}: {verdict}\n", count(cases.len(), "case")))?;
    }
    Ok(Outcome::findings_if(failures > 0 || (arguments.deny_warnings && has_warned.get())))
}

impl Arguments {
    fn workflow(&self, manifests: &Manifests, subject: &Object, case: &Case) -> anyhow::Result<Workflow> {
        let mut workflow = self.inputs.submission(case).workflow(manifests, subject)?;
        let of_case = case.artifacts.iter().map(|(name, key)| (name.as_str(), key.0.as_str()));
        let keys = of_case.chain(self.artifacts.iter().map(|(name, key)| (name.as_str(), key.as_str())));
        offline::artifacts::pass_keys(manifests, subject, &mut workflow, keys)?;
        Ok(workflow)
    }

    /// Prints what is for people, where it does not get in the way of data.
    fn say(&self, text: &str) -> anyhow::Result<()> {
        if matches!(self.format, Format::Text | Format::None) {
            return output::print(text);
        }
        for line in text.trim().lines() {
            output::note(line);
        }
        Ok(())
    }

    /// Shows the faults for which the workflow never began, unless the case expects that, and says whether it did.
    fn show_any_refusal(
        &self,
        manifests: &Manifests,
        subject: &Object,
        case: &Case,
        simulation: &Simulation,
    ) -> anyhow::Result<bool> {
        let faults = offline::refusal(manifests, subject, case, &simulation.workflow);
        self.say(&render_all(&faults))?;
        Ok(!faults.is_empty())
    }

    /// Shows the outcome, and says whether the case passes.
    fn conclude(&self, case: &Case, simulation: &Simulation, position: usize) -> anyhow::Result<bool> {
        let status = simulation.workflow.status.as_ref().context("the workflow has no status")?;
        self.show(simulation, status, position)?;

        if let End::Unmocked(mocks) = &simulation.end {
            let place =
                case.title().map_or("a file, and name that with --mocks".to_owned(), |title| format!("{title:?}"));
            bail!("the workflow reads outputs that no mock gives. Add this to {place}:\n\n{mocks}");
        }
        let (findings, fault) = judge(case, simulation, status);
        let mut text = render_all(&findings);
        let races = keys::warnings(&simulation.workflow.metadata.name, status);
        text.extend(races.iter().map(|race| format!("{} {}\n", Tone::Warning.paint("warning:"), plain(race))));
        let is_denied = self.deny_warnings && !text.is_empty();
        let passes = fault.is_none() && !findings.iter().any(Finding::is_error) && !is_denied;
        text.extend(fault.map(|fault| format!("{} {}\n", Tone::Bad.paint("error:"), plain(&fault))));
        if !passes && self.format != Format::Text && status.phase != Phase::Succeeded {
            text += &causes::lines(&simulation.workflow.metadata.name, status);
        }
        text += &verdict(case, passes);
        self.say(&if text.is_empty() || self.format == Format::None { text } else { format!("\n{text}") })?;
        Ok(passes)
    }

    fn show(&self, simulation: &Simulation, status: &WorkflowStatus, position: usize) -> anyhow::Result<()> {
        let (workflow, gap) = (&simulation.workflow, if position > 0 { "\n" } else { "" }.to_owned());
        output::print_data(&match self.format {
            Format::Text => return output::print(&(gap + &tree::render(workflow, status))),
            Format::Json => output::json(workflow)?,
            Format::Yaml => yaml_document(workflow)?,
            Format::Pods => simulation.manifests.iter().map(yaml_document).collect::<anyhow::Result<_>>()?,
            Format::Mermaid => gap + &Graph::of(status).mermaid(),
            Format::Dot => Graph::of(status).dot(),
            Format::Html | Format::None => String::new(),
        })
    }
}

/// Nothing, without a mock file.
fn verdict(case: &Case, passes: bool) -> String {
    let mark = if passes { Tone::Good.paint("PASS") } else { Tone::Bad.paint("FAIL") };
    case.title().map(|title| format!("{mark} {}\n", plain(&title))).unwrap_or_default()
}

fn yaml_document(object: &impl serde::Serialize) -> anyhow::Result<String> {
    Ok(format!("---\n{}", output::yaml(object)?))
}

/// What is to be said at places in the mock file, and a fault that has no place there.
fn judge(case: &Case, simulation: &Simulation, status: &WorkflowStatus) -> (Vec<Finding>, Option<String>) {
    let name = &simulation.workflow.metadata.name;
    let unused = simulation.unused_mocks.iter().cloned();
    let commands = simulation.commands.as_ref();
    let unmet = case.expect.iter().flat_map(|expect| expect.check_with(name, status, simulation.pod_count, commands));
    let may_fail = case.expect.as_ref().is_some_and(|expect| expect.phase.is_some());
    let fault = match &simulation.end {
        End::RetriedForEver(node) => Some(format!("{node} is still retried after {MAX_ATTEMPTS} attempts")),
        End::Finished if status.phase == Phase::Succeeded || may_fail => None,
        End::Finished => {
            let fault = format!("the workflow ends as {}: {}", status.phase, status.message);
            Some(fault.trim_end_matches([':', ' ']).to_owned())
        }
        End::Stuck | End::Unmocked(_) => {
            Some("the workflow never ends: all that is left of it waits for ever".to_owned())
        }
    };
    (unused.chain(unmet).filter_map(|remark| case.place(remark)).collect(), fault)
}
