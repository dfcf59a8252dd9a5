//! A task's `depends`.

use argosy_expr::{Depends, TaskResult};

use crate::check_with;

#[test]
fn tasks_are_listed_in_order_of_first_mention() {
    let depends = Depends::parse("(b-1.Failed || 2a) && !b-1.AnySucceeded").unwrap();
    assert_eq!(depends.tasks(), ["b-1", "2a"]);
    let expected = [("b-1", Some(TaskResult::Failed)), ("2a", None), ("b-1", Some(TaskResult::AnySucceeded))];
    assert_eq!(depends.mentions().collect::<Vec<_>>(), expected);
}

#[test]
fn not_binds_tighter_than_and_which_binds_tighter_than_or() {
    let table = "
        yes || no && no => true
        (yes || no) && no => false
        !no && !yes.Failed => true
        yes != no == yes => true
        a.Done => ! task result 'Done' for task 'a' is invalid
        a && => ! expected a task name at character 5
        a b => ! expected '&&' or '||' at character 3
        (a => ! expected ')'
    ";
    check_with(table, |text| {
        let depends = Depends::parse(text)?;
        Ok(depends.evaluate(&|task, result| depends.tasks()[task] == "yes" && result.is_none()).to_string())
    });
}

#[test]
fn a_task_may_depend_on_none_or_on_very_many() {
    assert!(Depends::parse("").unwrap().evaluate(&|_, _| false));
    let names: Vec<_> = (0..100_000).map(|index| format!("task-{index}")).collect();
    let depends = Depends::parse(&names.join(" && ")).unwrap();
    assert!(depends.evaluate(&|_, _| true));
    assert!(!depends.evaluate(&|task, _| task < 99_999));
}
