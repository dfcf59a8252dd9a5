//! A `when` or `depends` that cannot mean what it seems to. A `when` is tried out with samples in place of its tags.

use std::collections::HashSet;
use std::sync::LazyLock;

use argosy_core::Parameter;
use argosy_expr::spelling::suggestion;
use argosy_expr::{Depends, QUOTE_HINT, TaskResult, evaluate_when};
use regex::{Captures, Regex};

use super::tags::step_variable;
use super::{Warnings, expressions, pattern};
use crate::manifests::{Trail, with_samples};

/// One of each sort of text that a tag can stand for.
const SAMPLES: [&str; 5] = ["x", "1", "true", "2026-01-31", "=="];
/// With more tags or tasks than this, there are too many combinations to try.
const MOST_COMBINED: usize = 3;
const QUOTE_BOTH: &str = "put both sides in quotes, as in \"'{{tag}}' == 'a-b'\"";

/// The number of a tag, between two control characters.
static NUMBERED: LazyLock<Regex> = LazyLock::new(|| pattern(r"\x01([0-9]+)\x02"));
static COMPARISON: LazyLock<Regex> = LazyLock::new(|| {
    let side = r#"('[^']*'|"[^"]*"|[^ \t\n()&|=!<>~'",]+)"#;
    pattern(&format!(r"(?:^|[(&|])[ \t\n]*{side} *([=!<>]=|[<>]) *{side}[ \t\n]*(?:$|[)&|])"))
});
static DATE: LazyLock<Regex> = LazyLock::new(|| pattern("^[0-9]{4}-[0-9]{2}-[0-9]{2}"));

/// A `when` with a number in place of each tag.
struct Condition<'a> {
    text: String,
    tags: Vec<&'a str>,
}

/// One side of a comparison.
struct Side<'a> {
    written: &'a str,
    /// Without its quotes.
    inner: &'a str,
    /// If it is one tag and no more.
    tag: Option<&'a str>,
}

impl<'a> Condition<'a> {
    fn new(when: &'a str) -> Self {
        let mut tags = Vec::new();
        let text = with_samples(when, |tag| {
            tags.push(tag);
            format!("\x01{}\x02", tags.len() - 1)
        });
        Self { text, tags }
    }

    fn side(&'a self, written: &'a str) -> Side<'a> {
        let inner = written.trim_matches(['\'', '"']);
        let number = inner.strip_prefix('\x01').and_then(|rest| rest.strip_suffix('\x02')?.parse::<usize>().ok());
        Side { written, inner, tag: number.and_then(|number| self.tags.get(number).copied()) }
    }

    /// The fault that it has whatever its tags come to, as the first trial words it.
    fn fault(&self) -> Option<argosy_expr::Error> {
        let combined = self.tags.len().min(MOST_COMBINED);
        let trial = |choice: usize| {
            let sample = |found: &Captures<'_>| {
                let place = found[1].parse::<usize>().unwrap_or(0) % combined.max(1);
                SAMPLES[choice / SAMPLES.len().pow(place as u32) % SAMPLES.len()]
            };
            evaluate_when(&NUMBERED.replace_all(&self.text, sample)).err()
        };
        let is_certain = |error: &argosy_expr::Error| combined == self.tags.len() || error.invalid_token().is_some();
        let first = trial(0).filter(is_certain)?;
        (1..SAMPLES.len().pow(combined as u32)).all(|choice| trial(choice).is_some()).then_some(first)
    }
}

impl Side<'_> {
    fn is_bare(&self) -> bool {
        self.written == self.inner
    }

    fn is_literal(&self) -> bool {
        !self.inner.contains('\x01')
    }
}

/// Checks the conditions of one template's steps.
#[derive(Default)]
pub(super) struct Conditions<'a> {
    /// The texts and tags of those that have no fault. A tag is without its step's name, which makes no difference.
    sound: HashSet<(String, Vec<&'a str>)>,
}

impl<'a> Conditions<'a> {
    /// `parameter` gives the one that a variable reads. At most one fault is told.
    pub(super) fn check_when<'p>(
        &mut self,
        when: &'a str,
        parameter: impl Fn(&str) -> Option<&'p Parameter>,
        at: &Trail<'_>,
        out: &mut Warnings,
    ) {
        if when.is_empty() {
            return;
        }
        let condition = Condition::new(when);
        let unnamed = |tag: &&'a str| step_variable(tag).map_or(*tag, |(_, member)| member);
        let (shape, told) = ((condition.text.clone(), condition.tags.iter().map(unnamed).collect()), out.0.len());
        if !self.sound.contains(&shape) {
            check_condition(&condition, parameter, at, out);
            self.sound.extend((out.0.len() == told).then_some(shape));
        }
    }
}

fn check_condition<'p>(
    condition: &Condition<'_>,
    parameter: impl Fn(&str) -> Option<&'p Parameter>,
    at: &Trail<'_>,
    out: &mut Warnings,
) {
    if condition.tags.iter().any(|tag| tag.contains("{{")) || condition.text.contains("{{") {
        return;
    }
    for found in COMPARISON.captures_iter(&condition.text) {
        let [left, right] = [1, 3].map(|group| condition.side(found.get(group).map_or("", |side| side.as_str())));
        let mut check = |one, other| check_comparison((one, &found[2], other), &parameter, at, out);
        if check(&left, &right) || check(&right, &left) {
            return;
        }
    }
    let Some(error) = condition.fault() else { return };
    match error.invalid_token() {
        Some(token) => {
            out.add(at, format!("the condition does not parse: invalid token: '{token}' {QUOTE_HINT}"), None)
        }
        None => {
            let help = match condition.tags.is_empty() && condition.text.contains('.') {
                true => "a variable needs its braces here",
                false => "join conditions with && and ||, and put both sides of a comparison in quotes, or neither",
            };
            let message = format!("the condition fails whatever its tags come to, as in: {}", error.to_string().trim());
            out.add(at, message, help.to_owned());
        }
    }
}

/// Looks for a fault of the first side, and says whether it has warned.
fn check_comparison<'p>(
    (side, operator, other): (&Side<'_>, &str, &Side<'_>),
    parameter: impl Fn(&str) -> Option<&'p Parameter>,
    at: &Trail<'_>,
    out: &mut Warnings,
) -> bool {
    let mut warn = |word: &str, message: String, help: &str| {
        out.add_at_word(at, word, message, help.to_owned());
        true
    };
    if side.is_bare() && DATE.is_match(side.inner) {
        return warn(side.inner, "a date without quotes is read as a subtraction".to_owned(), QUOTE_BOTH);
    }
    let Some(tag) = side.tag.filter(|tag| !tag.starts_with('=')) else { return false };
    let parameter = parameter(tag);
    let choices = Vec::from_iter(parameter.iter().flat_map(|it| &it.choices).map(|choice| choice.as_str()));
    if side.is_bare() {
        let is_time = ["workflow.scheduledTime", "workflow.creationTimestamp"].contains(&tag);
        let usual = parameter.and_then(|it| it.value.as_deref().or(it.default.as_deref()));
        let mut values =
            usual.into_iter().chain(choices.iter().copied()).filter(|it| !it.is_empty() && !it.contains("{{"));
        let is_misread = |value: &&str| DATE.is_match(value) || evaluate_when(&format!("{value} == x")).is_err();
        if let Some(value) = values.find(is_misread) {
            return warn(tag, format!("{tag} has no quotes, so its value {value:?} is not read as one"), QUOTE_BOTH);
        } else if is_time || DATE.is_match(other.inner) {
            return warn(tag, format!("{tag} has no quotes, so a date in it is read as a subtraction"), QUOTE_BOTH);
        }
    }
    if !other.is_literal() || !matches!(operator, "==" | "!=") {
        return false;
    }
    let wanted = other.inner;
    let filled = side.written.replace(side.inner, wanted);
    if evaluate_when(&format!("{filled} == {}", other.written)).ok() != Some(true) {
        let message = format!("this comparison does not find the two equal even when {tag} is {wanted:?}");
        return warn(tag, message, QUOTE_BOTH);
    }
    if !choices.is_empty() && !choices.iter().any(|choice| *choice == wanted || choice.contains("{{")) {
        let help = suggestion(wanted, &choices).unwrap_or_else(|| format!("its enum has {}", choices.join(", ")));
        return warn(wanted, format!("{tag} is never {wanted:?}"), &help);
    }
    let is_status = tag.ends_with(".status") && !tag.contains(".parameters.") && !tag.starts_with("item.");
    is_status && !wanted.is_empty() && expressions::check_phase(wanted, at, out)
}

/// A task ends in one phase, so `a.Succeeded && a.Failed` never holds.
pub(super) fn check_depends(text: &str, at: &Trail<'_>, out: &mut Warnings) {
    use TaskResult::{Errored, Failed, Omitted, Skipped, Succeeded};
    const ENDS: [TaskResult; 5] = [Succeeded, Failed, Errored, Skipped, Omitted];
    let Some(Ok(depends)) = text.contains('.').then(|| Depends::parse(text)) else { return };
    let tasks = depends.tasks().len();
    if tasks > MOST_COMBINED || depends.mentions().any(|(_, result)| result.is_some_and(|it| !ENDS.contains(&it))) {
        return;
    }
    let holds = |choice: usize| {
        depends.evaluate(&|task, result| {
            let end = ENDS[choice / ENDS.len().pow(task as u32) % ENDS.len()];
            result.map_or(matches!(end, Succeeded | Skipped), |result| result == end)
        })
    };
    if !(0..ENDS.len().pow(tasks as u32)).any(holds) {
        out.add(at, "this never holds, so the task never runs", "a task ends in one phase: use `||`".to_owned());
    }
}
