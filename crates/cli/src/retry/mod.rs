//! `argosy retry`: runs some steps of a finished workflow again, skips others, and keeps the rest.

mod apply;
mod flags;
pub(crate) mod steer;
pub(crate) mod text;

use argosy_repair::Wishes;

pub(crate) use self::apply::{Report, carry_out};
pub(crate) use self::flags::OutputFlags;
use crate::cluster::{self, store::Store};
use crate::offline::parse_pair;
use crate::{Outcome, output};

const EXAMPLES: &str = "\
Examples:
  argosy retry etl-x7k2p                                   the failed steps, and all after them
  argosy retry etl-x7k2p --dry-run                         what would run again, and what is kept
  argosy retry etl-x7k2p --skip count --output rows=0      go on as if count had succeeded
  argosy retry etl-x7k2p --from transform                  also in a workflow that has succeeded
  argosy retry etl-x7k2p --refresh-templates               after mending a WorkflowTemplate
  argosy retry etl-x7k2p --image load=etl:1.4.1

Exit status: 0 if the workflow was retried, or would be; 2 if that was refused, in which case nothing has changed.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    /// The workflow's name, or @latest
    workflow: String,
    /// Go on as if this failed step had succeeded. Of a loop, the failed items are skipped
    #[arg(long, value_name = "STEP")]
    skip: Vec<String>,
    #[command(flatten)]
    output: OutputFlags,
    /// Run this step again, and all that comes after it
    #[arg(long, value_name = "STEP")]
    from: Vec<String>,
    /// Take the WorkflowTemplates, and the CronWorkflow's templates, as they are now
    #[arg(long)]
    refresh_templates: bool,
    /// Run this step with another image
    #[arg(long = "image", value_name = "STEP=IMAGE", value_parser = parse_image)]
    images: Vec<(String, String)>,
    /// Give a parameter of the workflow another value, for the steps that run from now on
    #[arg(short, long = "parameter", value_name = "NAME=VALUE", value_parser = parse_pair)]
    parameters: Vec<(String, String)>,
    /// Go on although a volume or an artifact of a kept step has been deleted
    #[arg(long)]
    force: bool,
    /// Show what would run again and what is kept, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    cluster: cluster::Flags,
    #[command(flatten)]
    store: Store,
}

/// An item's name may have `=` in it, and an image's cannot.
fn parse_image(text: &str) -> Result<(String, String), &'static str> {
    let (step, image) = text.rsplit_once('=').filter(|(step, _)| !step.is_empty()).ok_or("expected STEP=IMAGE")?;
    Ok((step.to_owned(), image.to_owned()))
}

pub(crate) fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    anyhow::ensure!(
        arguments.output.flags().format != output::PageFormat::Html,
        "a plan is printed as text, json or yaml"
    );
    let wishes = Wishes {
        skip: arguments.skip,
        outputs: arguments.output.values(),
        from: arguments.from,
        images: arguments.images,
        parameters: arguments.parameters,
        refreshes_templates: arguments.refresh_templates,
        is_forced: arguments.force,
        user: None,
    };
    let report = arguments.cluster.run(async |cluster| {
        let _progress =
            output::progress(if arguments.dry_run { "Reading the workflow" } else { "Retrying the workflow" });
        carry_out(cluster, &arguments.store, &arguments.workflow, wishes, arguments.dry_run).await
    })?;
    arguments.output.flags().print(&report, || report.text())?;
    Ok(Outcome::Clean)
}
