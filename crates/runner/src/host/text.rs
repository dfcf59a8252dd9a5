//! Finds the paths in a command or a script, whatever its language.

use std::ffi::OsStr;
use std::ops::Range;

fn is_of_path(letter: char) -> bool {
    letter.is_alphanumeric() || "/._-+@".contains(letter)
}

/// Whether a shell reads it as it is.
pub(crate) fn is_plain(path: &OsStr) -> bool {
    path.to_str().is_some_and(|path| path.chars().all(is_of_path))
}

/// The words that could be paths, relative or not.
pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter| !is_of_path(letter)).filter(|word| !word.is_empty())
}

/// The places where an absolute path begins, each up to the first character that no plain path has.
pub(super) fn absolute_paths(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices('/').filter(|(start, _)| begins_word(&text[..*start])).filter_map(|(start, _)| {
        let rest = &text[start..];
        let path = rest[..rest.find(|letter| !is_of_path(letter)).unwrap_or(rest.len())].trim_end_matches('.');
        (!path.starts_with("//")).then_some(start..start + path.len())
    })
}

/// Whether what follows this text is a word of its own, and not the rest of a path or a URL.
fn begins_word(before: &str) -> bool {
    let is_break = |text: &str| {
        text.is_empty()
            || text.ends_with(":-")
            || text.ends_with(|letter: char| letter.is_whitespace() || "=:,;([{<>|&`".contains(letter))
    };
    match before.strip_suffix(['"', '\'']).map(|before| before.trim_end_matches('\\')) {
        // In `"$HOME"/tmp` the quote closes, and in Python's `f"/tmp/{name}"` it opens. `base + "/tmp"` goes on too.
        Some(before) if before.trim_end().ends_with('+') => false,
        Some(before) => is_break(before.trim_end_matches(['f', 'r', 'b'])) || before.ends_with(['"', '\'']),
        None => is_break(before),
    }
}
