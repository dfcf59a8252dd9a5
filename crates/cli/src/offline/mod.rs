//! What `simulate`, `run` and a replay share: the flags that pick and submit a workflow, its host, mocked steps, and its tree.

mod address;
pub(crate) mod artifacts;
mod backend;
mod builder;
mod case;
mod container;
mod drive;
mod expect;
mod host;
mod mocks;
mod needs;
mod submission;
pub(crate) mod tree;

use std::path::PathBuf;

use anyhow::bail;
use argosy_core::Workflow;

pub(crate) use self::address::Address;
pub(crate) use self::backend::MockBackend;
pub(crate) use self::builder::{Builder, Commands};
pub(crate) use self::case::Case;
use self::case::Names;
pub(crate) use self::drive::{World, drive};
pub(crate) use self::host::{FileHost, given_zone, host_of, resume, suspend_nodes, take_workflow};
pub(crate) use self::mocks::Mock;
pub(crate) use self::submission::{Identity, Submission};
use crate::manifests::{self, Finding, Manifests, Object, render_all};
use crate::{lint, output};

#[derive(clap::Args)]
#[group(id = "offline-flags")]
pub(crate) struct Flags {
    #[command(flatten)]
    pub manifests: manifests::Flags,
    /// Files or folders that say what the steps do, and what is expected; each document is one case. It takes every
    /// path that follows, so give the workflow's first
    #[arg(short, long, value_name = "MOCKS", num_args = 1.., value_hint = clap::ValueHint::AnyPath)]
    mocks: Vec<PathBuf>,
    /// Set a parameter of the workflow
    #[arg(short = 'p', long = "parameter", value_name = "NAME=VALUE", value_parser = parse_pair)]
    pub parameters: Vec<(String, String)>,
    /// The object to run, as NAME or KIND/NAME, where the files hold several
    #[arg(long, value_name = "NAME")]
    pub workflow: Option<String>,
    /// The template to start from, in place of the workflow's entrypoint
    #[arg(long, value_name = "TEMPLATE")]
    pub entrypoint: Option<String>,
    /// The name to submit the workflow under
    #[arg(long)]
    pub name: Option<String>,
}

pub(crate) fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

impl Flags {
    /// The object to run, unless the files have an error. All findings are given to `say`.
    pub(crate) fn subject<'a>(
        &self,
        manifests: &'a Manifests,
        say: impl Fn(&str) -> anyhow::Result<()>,
    ) -> anyhow::Result<Option<&'a Object>> {
        let has_error =
            |findings: &[Finding]| say(&render_all(findings)).map(|()| findings.iter().any(Finding::is_error));
        if has_error(&manifests.findings)? {
            return Ok(None);
        }
        let subject = submission::pick(manifests, self.workflow.as_deref())?;
        // The engine would pass over a misspelt field, but `argo submit` does not.
        let faults = manifests
            .reached(subject)
            .into_iter()
            .flat_map(|object| lint::place_faults(object.faults(), |remark| object.place(remark)));
        Ok((!has_error(&Vec::from_iter(faults))?).then_some(subject))
    }

    /// Without a mock file, there is one that says nothing.
    pub(crate) fn cases(&self, manifests: &Manifests) -> anyhow::Result<Vec<Case>> {
        let mut cases = Vec::new();
        let names = if self.mocks.is_empty() { Names::default() } else { Names::of(manifests) };
        for file in self.mocks.iter().map(|path| manifests::files_at(path)).collect::<Result<Vec<_>, _>>()?.concat() {
            let (found, findings) = case::read(&file, &names)?;
            for line in render_all(&findings).lines() {
                output::note(line);
            }
            if findings.iter().any(Finding::is_error) {
                bail!("the mock file {} is invalid", file.display());
            }
            if found.is_empty() {
                bail!("the mock file {} holds no case. One that mocks nothing is `{{}}`", file.display());
            }
            cases.extend(found);
        }
        if cases.is_empty() && self.mocks.iter().any(|path| path.is_dir()) {
            bail!("--mocks names a folder that holds no case");
        }
        cases.extend(cases.is_empty().then(Case::default));
        Ok(cases)
    }

    pub(crate) fn submission<'a>(&'a self, case: &'a Case) -> Submission<'a> {
        let of_case = case.parameters.iter().map(|(name, value)| (name.as_str(), value.0.as_str()));
        Submission {
            name: self.name.as_deref(),
            entrypoint: self.entrypoint.as_deref().or(case.entrypoint.as_deref()),
            parameters: of_case.chain(self.parameters.iter().map(|(name, value)| (&**name, &**value))).collect(),
            identity: Identity::simulated(case.starts_at),
        }
    }
}

/// The faults for which a workflow never began, unless the case expects that.
pub(crate) fn refusal(manifests: &Manifests, subject: &Object, case: &Case, workflow: &Workflow) -> Vec<Finding> {
    let is_refused = workflow.status.as_ref().is_some_and(|status| {
        let is_foreseen = case.expect.as_ref().is_some_and(|expect| expect.foresee(&status.message));
        status.nodes.is_empty() && status.phase.is_unsuccessful() && !is_foreseen
    });
    if !is_refused {
        return Vec::new();
    }
    let mut faults = lint::check(manifests, &submission::as_submitted(subject, &workflow.spec));
    faults.retain(Finding::is_error);
    faults
}
