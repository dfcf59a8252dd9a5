//! Large and deep specs.

use std::collections::BTreeSet;

use argosy_core::{Arguments, Dag, ObjectMeta, Parameter, Step, StepGroup, Template, WorkflowSpec};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::{read, texts};
use crate::library::Library;
use crate::validate::graph::{Descent, Graph};
use crate::validate::problems::Problems;
use crate::validate::{MAX_PROBLEMS, validate};

fn task(number: usize, after: Option<usize>, reads: Option<usize>) -> Step {
    let parameters = reads.map(|other| Parameter::new("in", format!("{{{{tasks.t{other}.outputs.result}}}}")));
    Step {
        name: format!("t{number}").into(),
        template: "work".into(),
        dependencies: after.map(|other| format!("t{other}")).into_iter().collect(),
        arguments: Some(Arguments { parameters: parameters.into_iter().collect(), ..Arguments::default() }),
        ..Step::default()
    }
}

fn dag(tasks: impl Iterator<Item = Step>) -> Template {
    Template { name: "main".into(), dag: Some(Dag { tasks: tasks.collect(), ..Dag::default() }), ..Template::default() }
}

fn calling(name: &str, step: Step) -> Template {
    let steps = vec![StepGroup(vec![Step { name: "a".into(), ..step }])];
    Template { name: name.into(), steps: steps.into(), ..Template::default() }
}

fn problems(templates: impl IntoIterator<Item = Template>) -> Vec<String> {
    let mut spec: WorkflowSpec = read("{entrypoint: main, templates: [{name: work, container: {image: a}}]}");
    spec.templates.edit().extend(templates);
    texts(validate(&ObjectMeta::default(), &spec, &Library::default()))
}

#[test]
fn a_long_chain_may_read_from_its_first_task() {
    let chain = (0..30_000_usize).rev().map(|number| task(number, number.checked_sub(1), (number > 0).then_some(0)));
    let stray = task(30_000, None, Some(7));
    assert_eq!(
        problems([dag(chain.chain([stray]))]),
        ["templates.main.tasks.t30000 missing dependency 't7' for parameter 'in'"]
    );
}

#[test]
fn a_long_cycle_gives_a_short_message() {
    let found = problems([dag((0..5000).map(|number| task(number, Some((number + 1) % 5000), None)))]);
    assert_eq!(
        found,
        ["templates.main.tasks dependency cycle detected: t0->t1->t2->t3->t4->t5->t6->t7->t8->t9->…->t0"]
    );
}

#[test]
fn a_long_chain_of_templates_needs_no_stack() {
    let name = |number: usize| if number == 0 { "main".to_owned() } else { format!("t{number}") };
    let templates =
        (0..5000).map(|number| calling(&name(number), Step { template: name(number + 1).into(), ..Step::default() }));
    assert_eq!(problems(templates), ["templates.t4999.steps[0].a template name 't5000' undefined"]);
}

#[test]
fn inline_templates_nest_only_so_deep() {
    let wrap = |inner, _| calling("main", Step { inline: Some(Box::new(inner)), ..Step::default() });
    let nested = |depth| problems([(0..depth).fold(read("suspend: {}"), wrap)]);
    assert_eq!(nested(30), [""; 0]);
    assert!(nested(40)[0].ends_with("is nested in more than 32 inline templates"));
}

#[test]
fn problems_past_the_limit_are_counted() {
    let found = problems([dag((0..MAX_PROBLEMS + 7).map(|number| task(number, Some(9999), None)))]);
    assert_eq!(found[MAX_PROBLEMS..], ["spec has 7 more problems"]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn ancestry_agrees_with_the_transitive_closure(picks in vec(vec(any::<Index>(), 0..3), 1..150)) {
        assert_ancestry(&picks);
    }
}

/// Each node depends on those that it picks from the later ones, so the sorted order is not the given one.
fn assert_ancestry(picks: &[Vec<Index>]) {
    let count = picks.len();
    let parents = |node: usize| {
        picks[node].iter().filter(move |_| node + 1 < count).map(move |pick| node + 1 + pick.index(count - node - 1))
    };
    let mut graph = Graph::default();
    for node in 0..count {
        graph.add_node();
        parents(node).for_each(|parent| graph.add_dependency(parent));
    }
    let mut ancestors = vec![BTreeSet::new(); count];
    for node in (0..count).rev() {
        ancestors[node] = parents(node).flat_map(|parent| ancestors[parent].iter().copied().chain([parent])).collect();
    }
    let claims: Vec<_> =
        (0..count).flat_map(|node| (0..count).map(move |ancestor| Descent { node, ancestor })).collect();
    let is_false = |claim: &usize| !ancestors[claims[*claim].node].contains(&claims[*claim].ancestor);
    let order = graph.sort(format_args!(""), |_| "", &mut Problems::default()).unwrap();
    assert_eq!(graph.refute(&order, &claims), (0..claims.len()).filter(is_false).collect::<Vec<_>>());
}
