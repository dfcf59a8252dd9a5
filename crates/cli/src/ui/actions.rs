//! Reads a form as what a command would be given, and has the command's code preview it or carry it out.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use argosy_repair::{Plan, Wishes};

use super::Site;
use super::address::Address;
use super::index::Key;
use super::runs::{Run, Source};
use crate::retry::{self, steer};
use crate::run::{self, Order};

/// What a form says that it was shown for, so that it acts on no other workflow of the name, and on no later attempt.
pub(super) fn attempt(run: &Run) -> String {
    let subject = &run.found().subject;
    format!("{}-{}", subject.metadata.uid, subject.status.started_at.get().map_or(0, |start| start.as_second()))
}

/// The step that the form is about, by a name that a command would take.
fn step(run: &Run, form: &Address) -> Result<Option<String>> {
    let (shape, id) = (run.shape(), form.get("node"));
    if id.is_empty() {
        return Ok(None);
    }
    let at = shape.tree.with_id(id).context("the run no longer has this step")?;
    Ok(Some(match form.get("step") {
        "" => shape.names.unique(&shape.tree, at),
        // A loop among steps has no node of its own.
        step => shape.names.of_loop(at, step),
    }))
}

pub(super) fn wishes(run: &Run, form: &Address) -> Result<Wishes> {
    let step = step(run, form)?;
    let named_for = |action: &str| Vec::from_iter(step.clone().filter(|_| form.get("action") == action));
    let image = Some(form.get("image").trim()).filter(|image| !image.is_empty());
    let is_given =
        |(name, value): &(String, String)| !value.is_empty() || !form.get(&format!("empty.{name}")).is_empty();
    Ok(Wishes {
        skip: named_for("skip"),
        outputs: form.values_under("out.").filter(is_given).collect(),
        from: named_for("from"),
        images: Vec::from_iter(step.clone().zip(image.map(String::from))),
        parameters: form.values_under("parameter.").filter(|(_, value)| !value.is_empty()).collect(),
        refreshes_templates: !form.get("refresh").is_empty(),
        is_forced: !form.get("force").is_empty(),
        user: None,
    })
}

pub(super) async fn preview(site: &Site, run: &Run, wishes: &Wishes) -> Result<Plan> {
    match &run.found().source {
        Source::Cluster(cluster) => {
            let name = &run.found().subject.metadata.name;
            Ok(retry::carry_out(cluster, &site.asking.store, name, wishes.clone(), true).await?.plan)
        }
        Source::Folder(local) => Ok(run::plan_repair(local.read()?, wishes)?.plan),
    }
}

pub(super) async fn carry_out(site: &Site, key: &Key, form: &Address) -> Result<()> {
    let run = site.run(key).await?;
    ensure!(form.get("attempt") == attempt(&run), "it has been run again since this form was shown. Look at it anew");
    let (node, values) = (form.get("node"), BTreeMap::from_iter(form.values_under("out.")));
    let strategy = if form.get("terminate").is_empty() { "Stop" } else { "Terminate" };
    match (&run.found().source, form.get("action")) {
        (Source::Cluster(cluster), "resume") => steer::resume(cluster, &site.asking.store, &key.1, node, &values).await,
        (Source::Cluster(cluster), "stop") => steer::stop(cluster, &run.found().subject.metadata, strategy).await,
        (Source::Cluster(cluster), "retry" | "from" | "skip") => {
            retry::carry_out(cluster, &site.asking.store, &key.1, wishes(&run, form)?, false).await.map(drop)
        }
        (Source::Folder(local), "resume") => {
            steer::answer(run.found().subject.status.nodes.get(node), &values)?;
            local.send(&Order::Resume { node: node.to_owned(), values })
        }
        (Source::Folder(local), "stop") => local.send(&Order::Stop { is_at_once: strategy == "Terminate" }),
        (Source::Folder(local), "retry" | "from" | "skip") => {
            let wishes = wishes(&run, form)?;
            preview(site, &run, &wishes).await?;
            local.send(&Order::Repair {
                skip: wishes.skip,
                outputs: wishes.outputs,
                from: wishes.from,
                parameters: wishes.parameters,
            })
        }
        (_, other) => bail!("there is no action {other:?}"),
    }
}
