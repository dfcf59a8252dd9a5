//! Warnings of what a cluster accepts, and what then fails, hangs or swamps it.

use argosy_core::{Dict, Hook, RetryStrategy, Step, Template, TemplateRef};
use argosy_engine::worker_pool;
use argosy_expr::spelling::{nearest, suggestion};
use argosy_expr::{Expression, QUOTE_HINT, Tag, Tagged, evaluate_when, parse_duration};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::size::NodeCounter;
use super::suggestions::{Site, names};
use crate::manifests::{Decoded, Kind, Manifests, Mark, Object, Path, Remark, Trail, for_each_string};

/// About how many compressed nodes fit in a workflow.
const STORABLE_NODES: u64 = 15_000;
/// Half of the most that a workflow may take.
const LARGE_SPEC_BYTES: usize = 512 << 10;
const WIDE_LOOP: u64 = 1_000;
const VARIABLE_ROOTS: [&str; 6] = ["workflow", "inputs", "outputs", "steps", "tasks", "item"];

pub(super) fn check(manifests: &Manifests, object: &Object, decoded: &Decoded) -> Vec<Remark> {
    let counter = NodeCounter::new(manifests, object);
    let mut walk = Walk { manifests, object, decoded, counter, remarks: Vec::new(), is_too_large: false };
    let (spec, path) = (&*decoded.spec, object.spec_path());
    let at = Trail::Start(&path);
    walk.check_retry(spec.retry_strategy.as_deref(), &at);
    walk.check_hooks(&spec.hooks, &at);
    walk.check_patch(&spec.pod_spec_patch, &at);
    for (index, template) in spec.templates.iter().enumerate() {
        walk.check_template(template, &at.key("templates").index(index));
    }
    walk.check_whole(&at);
    for_each_string(object.spec_value(), &at, &mut |text, at| walk.check_tags(text, at));
    if object.kind == Kind::CronWorkflow && !object.value["spec"]["schedule"].is_null() {
        let remark =
            Remark::warning(Path::of(&["spec", "schedule"]), "Argo's clients have refused `schedule` since 4.0");
        walk.remarks.push(remark.marking(Mark::Key).help("make it an item of the list `schedules`".to_owned()));
    }
    walk.remarks
}

struct Walk<'a> {
    manifests: &'a Manifests,
    object: &'a Object,
    decoded: &'a Decoded,
    counter: NodeCounter<'a>,
    remarks: Vec<Remark>,
    is_too_large: bool,
}

impl<'a> Walk<'a> {
    fn warn(&mut self, at: &Trail<'_>, message: impl Into<String>, help: Option<String>) {
        self.remarks.push(Remark::warning(at.path(), message).help(help));
    }

    fn check_whole(&mut self, at: &Trail<'_>) {
        let home = self.manifests.home(self.object);
        let entrypoint = [self.object, home].into_iter().find_map(|it| it.spec_value()["entrypoint"].as_str());
        if let Some((home, template)) = entrypoint.and_then(|name| self.manifests.callee(home, name, None))
            && !self.is_too_large
        {
            let nodes = self.counter.of_template(home, template, 0);
            self.check_size(nodes, "the workflow", &at.key("entrypoint"));
        }
        let bytes = self.object.spec_value().to_string().len();
        if bytes > LARGE_SPEC_BYTES {
            let message =
                format!("the spec takes {} KiB of the 1 MiB that a workflow has with its status", bytes >> 10);
            self.warn(at, message, Some("use loops, and keep scripts and data in images or artifacts".to_owned()));
        }
    }

    fn check_size(&mut self, nodes: u64, subject: &str, at: &Trail<'_>) {
        let is_offloaded = self.manifests.config.persistence.as_ref().is_some_and(|it| it.offloads());
        if nodes > STORABLE_NODES && !is_offloaded {
            self.is_too_large = true;
            let message =
                format!("{subject} makes up to {nodes} nodes, and a status outgrows etcd at about {STORABLE_NODES}");
            let help = "give each step more of the work, or set `persistence.nodeStatusOffLoad` for the controller";
            self.warn(at, message, Some(help.to_owned()));
        }
    }

    fn check_template(&mut self, template: &'a Template, at: &Trail<'_>) {
        self.check_retry(template.retry_strategy.as_deref(), at);
        self.check_patch(&template.pod_spec_patch, at);
        self.check_mounts(template, at);
        self.check_duration(&template.timeout, &at.key("timeout"));
        self.check_duration(&template.pending_timeout, &at.key("pendingTimeout"));
        if let Some(suspend) = &template.suspend {
            self.check_duration(&suspend.duration, &at.key("suspend").key("duration"));
        }
        if let Some(memoize) = &template.memoize {
            self.check_duration(&memoize.max_age, &at.key("memoize").key("maxAge"));
        }
        let outputs = at.key("outputs");
        for (index, output) in template.output_parameters().iter().enumerate() {
            let text = output.value_from.as_ref().map_or("", |source| &source.expression);
            self.check_expression(text, &outputs.key("parameters").index(index).key("valueFrom").key("expression"));
        }
        for (group, steps) in template.steps.iter().enumerate() {
            for (index, step) in steps.0.iter().enumerate() {
                self.check_step(template, step, &at.key("steps").index(group).index(index));
            }
        }
        for (index, task) in template.dag.iter().flat_map(|dag| &dag.tasks).enumerate() {
            self.check_step(template, task, &at.key("dag").key("tasks").index(index));
        }
    }

    fn check_step(&mut self, holder: &Template, step: &'a Step, at: &Trail<'_>) {
        self.check_hooks(&step.hooks, at);
        self.check_callee(&step.on_exit, None, &at.key("onExit"));
        self.check_condition(&step.when, &at.key("when"));
        if is_fixed(&step.with_param) && serde_json::from_str::<Vec<IgnoredAny>>(&step.with_param).is_err() {
            let help = r#"write it as in '["a", "b"]', or use `withItems`"#.to_owned();
            self.warn(&at.key("withParam"), "this is not a JSON list, so the step will end in an error", Some(help));
        }
        if let Some(inline) = &step.inline {
            self.check_template(inline, &at.key("inline"));
        }
        let callee = self.manifests.callee(self.object, &step.template, step.template_ref.as_ref());
        if let Some((_, callee)) = callee {
            self.check_arguments(step, callee, at);
        }
        if !step.is_loop() {
            return;
        }
        let key = match step.with_sequence {
            Some(_) => "withSequence",
            None if step.with_items.is_empty() => "withParam",
            None => "withItems",
        };
        let (items, each) = (self.counter.items(step), self.counter.of_call(self.object, step, 0));
        if each <= STORABLE_NODES {
            self.check_size(items.saturating_mul(each), "this loop", &at.key(key));
        }
        let defaults = self.manifests.config.workflow_defaults.as_ref();
        let parallelism =
            holder.parallelism.or(self.decoded.spec.parallelism).or(defaults.and_then(|it| it.spec.parallelism));
        let is_limited = parallelism.is_some() || callee.is_some_and(|(_, callee)| callee.synchronization.is_some());
        let poolable = callee.map(|(_, callee)| callee).filter(|callee| worker_pool::obstacle(callee).is_none());
        let inherited = self.decoded.spec.template_defaults.as_deref();
        let is_pooled =
            poolable.is_some_and(|callee| inherited.into_iter().chain([callee]).any(worker_pool::is_requested));
        if items >= WIDE_LOOP && !is_limited && !is_pooled {
            let help = match poolable {
                Some(_) => {
                    "set `parallelism` on the template or the workflow; or, if the steps are short, run them on a worker pool"
                }
                None => "set `parallelism` on the template or the workflow",
            };
            self.warn(&at.key(key), format!("this loop starts {items} steps at once"), Some(help.to_owned()));
        }
    }

    fn check_patch(&mut self, patch: &str, holder: &Trail<'_>) {
        if is_fixed(patch) && !argosy_core::yaml::parse(patch).is_ok_and(|it| it.is_object() || it.is_null()) {
            let message = "the patch is not a map in JSON or YAML, so its pods cannot be made";
            self.warn(&holder.key("podSpecPatch"), message, None);
        }
    }

    /// Whoever calls a WorkflowTemplate, and the controller's defaults, may bring more volumes.
    fn check_mounts(&mut self, template: &Template, at: &Trail<'_>) {
        let spec = &self.decoded.spec;
        let is_whole = !self.object.kind.is_template() && self.manifests.config.workflow_defaults.is_none();
        let inherited = spec.template_defaults.iter().flat_map(|defaults| &defaults.volumes);
        let volumes = template.volumes.iter().chain(inherited).chain(&spec.volumes).map(|volume| &volume["name"]);
        let claims = spec.volume_claim_templates.iter().map(|claim| &claim["metadata"]["name"]);
        let known: Vec<_> = volumes.chain(claims).filter_map(Value::as_str).collect();
        if !is_whole || !known.iter().all(|name| is_fixed(name)) {
            return;
        }
        for (key, fields) in [("container", &template.container), ("script", &template.script)] {
            let mounts = fields.iter().filter_map(|fields| fields.get("volumeMounts")?.as_array()).flatten();
            for (index, name) in mounts.map(|mount| mount["name"].as_str().unwrap_or_default()).enumerate() {
                if is_fixed(name) && !known.contains(&name) {
                    let message = format!("no volume is named {name}, so the step will end in an error");
                    let help = suggestion(name, &known);
                    self.warn(&at.key(key).key("volumeMounts").index(index).key("name"), message, help);
                }
            }
        }
    }

    /// Tags are replaced by a dummy, because an unknown operator such as `=` is wrong whatever their values.
    fn check_condition(&mut self, when: &str, at: &Trail<'_>) {
        let outside_tags = when.split("{{").map(|part| part.rsplit("}}").next().unwrap_or_default());
        let sample = outside_tags.collect::<Vec<_>>().join("x");
        if let Err(error) = evaluate_when(&sample)
            && let Some(token) = error.invalid_token()
        {
            self.warn(at, format!("the condition does not parse: invalid token: '{token}' {QUOTE_HINT}"), None);
        }
    }

    /// Warns of a misspelt argument, since the input that was meant would silently keep its default.
    fn check_arguments(&mut self, step: &Step, callee: &Template, at: &Trail<'_>) {
        let (given, inputs) = (step.parameters(), callee.input_parameters());
        let unknown = given.iter().enumerate().filter(|(_, it)| inputs.iter().all(|input| input.name != it.name));
        for (index, argument) in unknown {
            let open = inputs.iter().filter(|input| input.default.is_some() || input.value.is_some());
            let open =
                open.filter(|input| given.iter().all(|it| it.name != input.name)).map(|input| input.name.as_str());
            if let Some(help) = suggestion(&argument.name, open) {
                let message =
                    format!("the template {} has no input {}, so this is ignored", callee.name, argument.name);
                self.warn(&at.key("arguments").key("parameters").index(index).key("name"), message, Some(help));
            }
        }
    }

    fn check_hooks(&mut self, hooks: &Dict<Hook>, holder: &Trail<'_>) {
        let all = holder.key("hooks");
        for (name, hook) in hooks.iter() {
            let at = all.key(name);
            self.check_expression(&hook.expression, &at.key("expression"));
            let key = if hook.template_ref.is_some() { "templateRef" } else { "template" };
            self.check_callee(&hook.template, hook.template_ref.as_ref(), &at.key(key));
        }
    }

    /// Validation does not follow hooks and the exit handlers of steps.
    fn check_callee(&mut self, template: &str, reference: Option<&TemplateRef>, at: &Trail<'_>) {
        let (manifests, home) = (self.manifests, self.manifests.home(self.object));
        let name = reference.map_or(template.to_owned(), |it| format!("{}.{}", it.name, it.template));
        if name.is_empty() || name.contains("{{") || manifests.callee(home, template, reference).is_some() {
            return;
        }
        let help = match reference {
            Some(reference) => Site { manifests, user: self.object, owner: self.object }.fix_reference(reference).1,
            None => suggestion(template, names(&home.spec_value()["templates"])),
        };
        self.warn(at, format!("the template {name} is not defined, so this will end in an error"), help);
    }

    fn check_retry(&mut self, retry: Option<&RetryStrategy>, holder: &Trail<'_>) {
        let (Some(retry), at) = (retry, holder.key("retryStrategy")) else { return };
        let backoff = retry.backoff.clone().unwrap_or_default();
        for (key, duration) in
            [("duration", &backoff.duration), ("maxDuration", &backoff.max_duration), ("cap", &backoff.cap)]
        {
            self.check_duration(duration, &at.key("backoff").key(key));
        }
        self.check_expression(&retry.expression, &at.key("expression"));
        let spec = &self.decoded.spec;
        let inherited = spec.template_defaults.as_ref().and_then(|it| it.retry_strategy.as_ref()?.limit.as_ref());
        let has_end =
            !retry.expression.is_empty() || !backoff.max_duration.is_empty() || spec.active_deadline_seconds.is_some();
        match retry.limit.as_ref().or(inherited) {
            None if !has_end => {
                self.warn(&at, "a step that keeps failing is retried for ever", Some("set a `limit`".to_owned()))
            }
            Some(limit) if limit.to_int().is_none() && !limit.to_string().contains("{{") => {
                self.warn(&at.key("limit"), "the limit is not a number, so the step will end in an error", None);
            }
            _ => {}
        }
    }

    fn check_duration(&mut self, text: &str, at: &Trail<'_>) {
        if is_fixed(text) && text.parse::<i64>().is_err() && parse_duration(text).is_err() {
            let help = "the units are h, m, s and ms, as in 1h30m".to_owned();
            self.warn(at, format!("{text:?} is not a duration, so the step will end in an error"), Some(help));
        }
    }

    fn check_expression(&mut self, source: &str, at: &Trail<'_>) {
        if is_fixed(source)
            && let Err(error) = Expression::parse(source)
        {
            self.warn(at, unparsed(&error), None);
        }
    }

    /// A tag that means nothing is left as it is, because it may be another tool's.
    fn check_tags(&mut self, text: &str, at: &Trail<'_>) {
        let Some(Ok(tagged)) = text.contains("{{").then(|| Tagged::parse(text)) else { return };
        for tag in tagged.tags() {
            match tag {
                Tag::Expression(source) if source.contains("{{") => {}
                Tag::Expression(source) => match Expression::parse(source) {
                    Ok(expression) => {
                        for name in &expression.variables() {
                            self.check_root(name, name, at);
                        }
                    }
                    Err(error) => {
                        let remark = Remark::warning(at.path(), unparsed(&error));
                        self.remarks.push(remark.marking(Mark::Word(source.trim().to_owned())));
                    }
                },
                Tag::Variable(name) => self.check_root(name, &format!("{{{{{name}}}}}"), at),
            }
        }
    }

    fn check_root(&mut self, name: &str, shown: &str, at: &Trail<'_>) {
        let (root, rest) = name.split_once('.').unwrap_or_default();
        if let Some(meant) = nearest(root, VARIABLE_ROOTS) {
            let remark = Remark::warning(at.path(), format!("{shown} is no variable, so its tag is not filled in"));
            let remark = remark.help(format!("did you mean `{meant}.{rest}`?"));
            self.remarks.push(remark.marking(Mark::Word(name.to_owned())));
        }
    }
}

/// Whether the text is given, and has no tag.
fn is_fixed(text: &str) -> bool {
    !text.is_empty() && !text.contains("{{")
}

fn unparsed(error: &argosy_expr::Error) -> String {
    format!("the expression does not parse: {}", error.to_string().lines().next().unwrap_or_default())
}
