//! Sprig's `semver` and `semverCompare`, which read versions and ranges more loosely than SemVer or Cargo does.

use std::cmp::Ordering;
use std::fmt::{self, Display};

use crate::error::{Error, Result};
use crate::function::{Function, Invocation, function};
use crate::go::quote::quote;
use crate::value::Value;

const MAX_VERSION_BYTES: usize = 256;
const MAX_RANGE_BYTES: usize = 512;

pub(super) const FUNCTIONS: &[Function] = &[
    function("semver", 1..=1, |call| Ok(Version::parse(call.intricate_text(0)?)?.into())),
    function("semverCompare", 2..=2, |call| {
        let range = call.intricate_text(0)?;
        let alternatives = range.split("||").map(parse_bounds).collect::<Option<Vec<_>>>();
        let alternatives = alternatives.filter(|_| range.len() <= MAX_RANGE_BYTES);
        let alternatives = alternatives.ok_or_else(|| Error::new(format!("improper constraint: {}", quote(range))))?;
        let version = Version::parse(call.text(1)?)?;
        Ok(alternatives.iter().any(|bounds| admits(bounds, &version)).into())
    }),
];

pub(crate) const METHODS: &[Function] = &[
    function("Major", 1..=1, |call| Ok(version(call, 0)?.numbers[0].into())),
    function("Minor", 1..=1, |call| Ok(version(call, 0)?.numbers[1].into())),
    function("Patch", 1..=1, |call| Ok(version(call, 0)?.numbers[2].into())),
    function("Prerelease", 1..=1, |call| Ok(version(call, 0)?.prerelease.as_str().into())),
    function("Metadata", 1..=1, |call| Ok(version(call, 0)?.metadata.as_str().into())),
    function("Original", 1..=1, |call| Ok(version(call, 0)?.original.as_str().into())),
    function("Compare", 2..=2, |call| Ok(Value::Int(compare(call)? as i64))),
    function("Equal", 2..=2, |call| Ok(compare(call)?.is_eq().into())),
    function("LessThan", 2..=2, |call| Ok(compare(call)?.is_lt().into())),
    function("LessThanEqual", 2..=2, |call| Ok(compare(call)?.is_le().into())),
    function("GreaterThan", 2..=2, |call| Ok(compare(call)?.is_gt().into())),
    function("GreaterThanEqual", 2..=2, |call| Ok(compare(call)?.is_ge().into())),
    function("IncMajor", 1..=1, |call| Ok(version(call, 0)?.next(0).into())),
    function("IncMinor", 1..=1, |call| Ok(version(call, 0)?.next(1).into())),
    function("IncPatch", 1..=1, |call| Ok(version(call, 0)?.next(2).into())),
];

/// The result of `sprig.semver`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Version {
    numbers: [i64; 3],
    prerelease: String,
    metadata: String,
    original: String,
}

fn version<'a>(call: &Invocation<'a>, index: usize) -> Result<&'a Version> {
    match call.value(index) {
        Value::Version(version) => Ok(version),
        _ => Err(call.mismatch(index, "*semver.Version")),
    }
}

fn compare(call: &Invocation<'_>) -> Result<Ordering> {
    Ok(version(call, 0)?.compare(version(call, 1)?))
}

impl Version {
    fn parse(text: &str) -> Result<Self> {
        let parsed = Self::parse_partial(text, false).filter(|_| text.len() <= MAX_VERSION_BYTES);
        parsed.map(|(version, _)| version).ok_or_else(|| Error::new("invalid semantic version"))
    }

    /// The version, and how many of its numbers are written before the first wildcard.
    fn parse_partial(text: &str, wildcards: bool) -> Option<(Self, usize)> {
        let (rest, metadata) = split_label(text.strip_prefix('v').unwrap_or(text), '+')?;
        let (core, prerelease) = split_label(rest, '-')?;
        let mut version = Self { numbers: [0; 3], prerelease, metadata, original: text.to_owned() };
        let mut written = 0;
        for (index, part) in core.split('.').enumerate() {
            let number = version.numbers.get_mut(index)?;
            if written == index && !(wildcards && matches!(part, "x" | "X" | "*")) {
                *number = part.parse().ok()?;
                written += 1;
            }
        }
        Some((version, written))
    }

    fn compare(&self, other: &Self) -> Ordering {
        // A release comes after its prereleases, and in those a number comes before a word.
        fn order(label: &str) -> (bool, Vec<std::result::Result<u64, &str>>) {
            (label.is_empty(), label.split('.').map(|part| part.parse().map_err(|_| part)).collect())
        }
        self.numbers.cmp(&other.numbers).then_with(|| order(&self.prerelease).cmp(&order(&other.prerelease)))
    }

    fn next(&self, position: usize) -> Self {
        let mut next = Self { numbers: self.numbers, ..Self::default() };
        // The patch after a prerelease is its release.
        let step = i64::from(position < 2 || self.prerelease.is_empty());
        next.numbers[position] = next.numbers[position].saturating_add(step);
        next.numbers[position + 1..].fill(0);
        next.original = format!("{}{next}", if self.original.starts_with('v') { "v" } else { "" });
        next
    }

    pub(crate) fn weight(&self) -> usize {
        size_of::<Self>() + 2 * self.original.len()
    }
}

fn split_label(text: &str, mark: char) -> Option<(&str, String)> {
    let Some((before, label)) = text.split_once(mark) else { return Some((text, String::new())) };
    let is_valid =
        |part: &str| !part.is_empty() && part.chars().all(|next| next.is_ascii_alphanumeric() || next == '-');
    label.split('.').all(is_valid).then(|| (before, label.to_owned()))
}

impl Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{}.{}", self.numbers[0], self.numbers[1], self.numbers[2])?;
        let labels = [('-', &self.prerelease), ('+', &self.metadata)];
        labels.iter().filter(|(_, label)| !label.is_empty()).try_for_each(|(mark, label)| write!(out, "{mark}{label}"))
    }
}

struct Bound<'a> {
    operator: &'a str,
    version: Version,
    /// How many of the version's numbers count: `1.2` and `1.2.x` have two.
    written: usize,
}

/// Bounds separated by commas or spaces, where `1 - 2` means `>=1, <=2`.
fn parse_bounds(text: &str) -> Option<Vec<Bound<'_>>> {
    const OPERATORS: [&str; 12] = ["!=", ">=", "=>", "<=", "=<", "~>", "=", ">", "<", "~", "^", "- "];
    let is_separator = |next: char| next == ',' || next.is_whitespace();
    let mut bounds: Vec<Bound<'_>> = Vec::new();
    let mut rest = text.trim();
    while !rest.is_empty() {
        let mut operator = OPERATORS.into_iter().find(|operator| rest.starts_with(operator)).unwrap_or("");
        rest = rest[operator.len()..].trim_start();
        if operator == "- " {
            bounds.last_mut()?.operator = ">=";
            operator = "<=";
        }
        let (word, after) = rest.split_once(is_separator).unwrap_or((rest, ""));
        let (version, written) = Version::parse_partial(word, true)?;
        bounds.push(Bound { operator, version, written });
        rest = after.trim_start_matches(is_separator);
    }
    (!bounds.is_empty()).then_some(bounds)
}

fn admits(bounds: &[Bound<'_>], version: &Version) -> bool {
    let wants_prereleases = bounds.iter().any(|bound| !bound.version.prerelease.is_empty());
    (wants_prereleases || version.prerelease.is_empty()) && bounds.iter().all(|bound| bound.admits(version))
}

impl Bound<'_> {
    fn admits(&self, version: &Version) -> bool {
        let numbers = &self.version.numbers;
        let whole = version.compare(&self.version);
        let leading = |count: usize| version.numbers[..count].cmp(&numbers[..count]);
        let as_written = if self.written == 3 { whole } else { leading(self.written) };
        match self.operator {
            "!=" => as_written.is_ne(),
            ">" if self.written == 0 => whole.is_gt(),
            ">" => as_written.is_gt(),
            "<" => whole.is_lt(),
            ">=" | "=>" => whole.is_ge(),
            "<=" | "=<" => as_written.is_le(),
            "~" | "~>" if self.written == 3 && *numbers == [0; 3] => whole.is_ge(),
            "~" | "~>" => whole.is_ge() && leading(self.written.min(2)).is_eq(),
            "^" => {
                let fixed = numbers.iter().position(|number| *number > 0).map_or(self.written, |first| first + 1);
                whole.is_ge() && leading(fixed).is_eq()
            }
            _ => whole.is_ge() && as_written.is_eq(),
        }
    }
}
