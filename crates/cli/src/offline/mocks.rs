//! What the steps do: picks a node's mocks, and lays them over each other.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use argosy_core::{Dict, IntOrString, NodeStatus, Parameter};
use jiff::SignedDuration;
use serde::{Deserialize, Deserializer, de};

use super::address::{Address, Datum, Selector, last_step};
use crate::manifests::{Mark, Path, Remark};

/// How long a step takes whose mock does not say.
pub(crate) const USUAL_DURATION: SignedDuration = SignedDuration::from_secs(1);

/// A number of seconds, or a duration such as `1m30s`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span(pub SignedDuration);

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let given = IntOrString::deserialize(deserializer)?;
        let parsed =
            given.to_int().map(SignedDuration::from_secs).or(argosy_expr::parse_duration(&given.to_string()).ok());
        let refusal = || de::Error::custom(format!("{given} is not a duration such as 30s or 1h30m"));
        parsed.filter(|duration| !duration.is_negative()).map(Self).ok_or_else(refusal)
    }
}

/// How a container ends.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Exit {
    pub exit_code: Option<u8>,
    pub message: Option<String>,
    pub duration: Option<Span>,
    #[serde(skip)]
    pub is_instant: bool,
}

impl Exit {
    pub(crate) fn or(self, other: &Self) -> Self {
        Self {
            exit_code: self.exit_code.or(other.exit_code),
            message: self.message.or_else(|| other.message.clone()),
            duration: self.duration.or(other.duration),
            is_instant: other.is_instant,
        }
    }

    pub(crate) fn is_failure(&self) -> bool {
        self.exit_code.is_some_and(|code| code != 0)
    }

    pub(crate) fn takes(&self) -> SignedDuration {
        let usual = if self.is_instant { SignedDuration::ZERO } else { USUAL_DURATION };
        self.duration.map_or(usual, |Span(duration)| duration)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Mock {
    #[serde(flatten)]
    pub selector: Selector,
    pub inputs: Dict<Datum>,
    /// Which of the nodes that the rest picks, counted from 0.
    call: Option<usize>,

    // Not an `Exit`, because an error in a flattened field loses its path.
    exit_code: Option<u8>,
    message: Option<String>,
    duration: Option<Span>,
    result: Option<Datum>,
    pub outputs: Dict<Datum>,
    error: Option<String>,
    pending: Option<Span>,
    pub containers: Dict<Exit>,
}

impl Mock {
    /// Whether it picks any node of this step and template.
    pub(crate) fn may_pick(&self, step: &str, template: &str) -> bool {
        self.selector.step.as_deref().is_none_or(|steps| last_step(steps) == step)
            && self.selector.template.as_deref().is_none_or(|name| name == template)
    }
}

/// What one node does, by all its mocks.
#[derive(Default)]
pub(crate) struct Behaviour<'a> {
    pub exit: Exit,
    pub result: Option<&'a str>,
    pub outputs: BTreeMap<&'a str, &'a str>,
    /// A fault that is not the step's own.
    pub error: Option<&'a str>,
    pub pending: Option<Span>,
    pub containers: BTreeMap<&'a str, Exit>,
}

impl Behaviour<'_> {
    /// The supervisor drops one newline from the end of each output.
    pub(crate) fn into_saved(mut self) -> Self {
        for text in self.result.iter_mut().chain(self.outputs.values_mut()) {
            *text = text.strip_suffix('\n').unwrap_or(text);
        }
        self
    }

    pub(crate) fn succeeds(&self) -> bool {
        self.error.is_none() && !self.containers.values().chain([&self.exit]).any(Exit::is_failure)
    }
}

#[derive(Default)]
pub(crate) struct Mocks<'a> {
    all: &'a [Mock],
    /// The positions of those that name a step, by its own name, and of the others under `None`.
    by_step: HashMap<Option<&'a str>, Vec<usize>>,
    /// How many nodes each has picked, whatever its `call` says.
    calls: Vec<usize>,
    /// The outputs that a node has taken, with their mock's position.
    taken: HashSet<(usize, &'a str)>,
    /// Whether time is real, so that a step whose mock gives no duration takes none.
    pub are_instant: bool,
}

impl<'a> Mocks<'a> {
    pub(crate) fn new(all: &'a [Mock]) -> Self {
        let mut by_step = HashMap::<_, Vec<_>>::new();
        for (position, mock) in all.iter().enumerate() {
            by_step.entry(mock.selector.step.as_deref().map(last_step)).or_default().push(position);
        }
        Self { all, by_step, calls: vec![0; all.len()], taken: HashSet::new(), are_instant: false }
    }

    /// The positions of the mocks that pick the node, whatever their `call` says.
    fn matching(&self, node: &NodeStatus, address: &Address<'_>) -> Vec<usize> {
        let has_input = |(name, Datum(wanted)): (&String, &Datum)| {
            node.inputs.as_ref().and_then(|inputs| inputs.parameter(name)?.value.as_deref()) == Some(wanted)
        };
        let by_step: &HashMap<Option<&str>, Vec<usize>> = &self.by_step;
        let picks = |mock: &Mock| mock.selector.picks(address) && mock.inputs.iter().all(has_input);
        let positions = [Some(address.step()), None].into_iter().filter_map(|step| by_step.get(&step)).flatten();
        positions.copied().filter(|&position| picks(&self.all[position])).collect()
    }

    fn is_its_call(&self, position: usize) -> bool {
        self.all[position].call.is_none_or(|call| call == self.calls[position])
    }

    /// Whether a mock applies to the node. If none does, the node counts as a call, and is not to be asked about again.
    pub(crate) fn applies(&mut self, node: &NodeStatus, address: &Address<'_>) -> bool {
        let matching = self.matching(node, address);
        let applies = matching.iter().any(|&position| self.is_its_call(position));
        for position in matching.into_iter().filter(|_| !applies) {
            self.calls[position] += 1;
        }
        applies
    }

    /// To be asked once for each node, with the outputs that it declares.
    pub(crate) fn behaviour(
        &mut self,
        node: &NodeStatus,
        address: &Address<'_>,
        outputs: &[Parameter],
    ) -> Behaviour<'a> {
        let mut picked = Vec::new();
        for position in self.matching(node, address) {
            let mock: &'a Mock = &self.all[position];
            picked.extend(self.is_its_call(position).then_some(mock));
            self.calls[position] += 1;
            let declared = mock.outputs.keys().filter(|name| outputs.iter().any(|it| it.name == name.as_str()));
            self.taken.extend(declared.map(|name| (position, name.as_str())));
        }
        picked.sort_by_key(|mock| {
            Reverse(mock.selector.conditions() + mock.inputs.len() + usize::from(mock.call.is_some()))
        });
        let mut all = Behaviour::default();
        for mock in picked {
            let exit = Exit {
                exit_code: mock.exit_code,
                message: mock.message.clone(),
                duration: mock.duration,
                is_instant: false,
            };
            all.exit = all.exit.or(&exit);
            all.result = all.result.or(mock.result.as_ref().map(|Datum(text)| text.as_str()));
            all.error = all.error.or(mock.error.as_deref());
            all.pending = all.pending.or(mock.pending);
            for (name, Datum(value)) in mock.outputs.iter() {
                all.outputs.entry(name).or_insert(value);
            }
            for (name, exit) in mock.containers.iter() {
                let known = all.containers.entry(name).or_default();
                *known = std::mem::take(known).or(exit);
            }
        }
        all.exit.is_instant = self.are_instant;
        all
    }

    /// Warnings of the mocks, and the outputs in them, that no node has had.
    pub(crate) fn unused(&self) -> Vec<Remark> {
        let mut remarks = Vec::new();
        for (position, mock) in self.all.iter().enumerate() {
            let path = Path::of(&["mocks"]).index(position);
            if self.calls[position] <= mock.call.unwrap_or(0) {
                let help = match mock.selector.has_item() {
                    true => "the tree shows the items of each loop, and whether the step was skipped",
                    false => {
                        "a mock applies to a step that does work itself: not to one that is skipped, or that has steps or a DAG"
                    }
                };
                remarks.push(Remark::warning(path, "no step used this mock").help(help.to_owned()));
                continue;
            }
            for name in mock.outputs.keys().filter(|name| !self.taken.contains(&(position, name.as_str()))) {
                let message = format!("no step that this mock picks has the output {name}");
                remarks.push(Remark::warning(path.clone().key("outputs").key(name), message).marking(Mark::Key));
            }
        }
        remarks
    }
}
