//! What a user of kubectl expects of any command.

use crate::{Folder, Ran, SOUND};

#[test]
fn colours_are_for_those_who_want_them() {
    let folder = Folder::new().with("wf", SOUND);
    for line in ["lint wf", "simulate wf"] {
        let is_painted = |variables: &[&str]| {
            Ran::of(folder.command(line).envs(variables.iter().map(|name| (name, "1")))).out.contains('\u{1b}')
        };
        assert_eq!(
            [&[][..], &["CLICOLOR_FORCE"], &["CLICOLOR_FORCE", "NO_COLOR"]].map(is_painted),
            [false, true, false]
        );
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let folder = Folder::new().with("wf", SOUND);
    for line in ["lint wf", "simulate wf -o pods", "completion bash"] {
        let (_, writer) = std::io::pipe().unwrap();
        let ran = Ran::of(folder.command(line).stdout(writer));
        assert_eq!((ran.status, ran.err.as_str()), (0, ""), "{line}");
    }
}

#[test]
fn misuse_exits_with_2() {
    let folder = Folder::new().with("wf", SOUND);
    folder.run("lint").says(2, &["Usage"]);
    folder.run("lint absent").says(2, &["cannot read absent"]);
    folder.run("simulate wf -p novalue").says(2, &["NAME=VALUE"]);
}

#[test]
fn help_has_examples_and_shells_have_completions() {
    let folder = Folder::new();
    folder.run("lint --help").says(0, &["Examples:"]);
    folder.run("simulate --help").says(0, &["Examples:"]);
    folder.run("completion fish").says(0, &["simulate", "-l mocks"]);
}
