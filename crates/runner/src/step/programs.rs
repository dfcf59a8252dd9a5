//! Finds the user's own programs that a step runs, so that a resumed run notices an edit of one.
//!
//! Other files that its command names do not count, since the steps themselves may write them.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::Setup;
use crate::container::Recipe;
use crate::host::words;

const EXTENSIONS: [&str; 15] =
    ["py", "sh", "bash", "r", "R", "js", "mjs", "ts", "rb", "pl", "jl", "sql", "ipynb", "lua", "jar"];
/// A longer text is data.
const LONGEST_TEXT: usize = 64 << 10;

/// By path, each one's size and time.
pub(super) type Programs = BTreeMap<PathBuf, (u64, i64, i64)>;

pub(super) fn add(setup: &Setup, recipe: &Recipe, programs: &mut Programs) {
    let locate = |word: &str| {
        let path = Path::new(recipe.working_dir.as_deref().unwrap_or_default()).join(word);
        match recipe.mount_of(path.to_str()?) {
            Some((mount, rest)) => {
                setup.volumes.values().any(|given| mount.source.starts_with(given)).then(|| mount.source.join(rest))
            }
            None => setup.is_on_host.then_some(path),
        }
    };
    let texts =
        recipe.command.iter().chain(&recipe.args).chain(&recipe.script).filter(|text| text.len() < LONGEST_TEXT);
    let mut before = "";
    for word in texts.flat_map(|text| words(text)) {
        let is_source = Path::new(word).extension().is_some_and(|own| EXTENSIONS.iter().any(|known| own == *known));
        if ["-m", "import", "from"].contains(&before) {
            add_module(locate(&word.replace('.', "/")), programs);
        } else if let Some(path) = locate(word).filter(|_| is_source || before.is_empty() || word.starts_with("./")) {
            add_file(path, is_source, programs);
        }
        before = word;
    }
}

/// `stem` is a Python module's path without its extension.
fn add_module(stem: Option<PathBuf>, programs: &mut Programs) {
    for file in
        stem.iter().flat_map(|stem| [stem.with_extension("py"), stem.join("__init__.py"), stem.join("__main__.py")])
    {
        add_file(file, true, programs);
    }
}

/// With the modules beside it that it imports.
fn add_file(path: PathBuf, is_source: bool, programs: &mut Programs) {
    let is_program = |file: &fs::Metadata| file.is_file() && (is_source || file.mode() & 0o111 != 0);
    let Some(file) = fs::metadata(&path).ok().filter(is_program) else { return };
    let Ok(real) = path.canonicalize() else { return };
    if programs.insert(real, (file.len(), file.mtime(), file.mtime_nsec())).is_some()
        || path.extension() != Some("py".as_ref())
    {
        return;
    }
    let source = fs::read_to_string(&path).unwrap_or_default();
    for line in
        source.lines().map(str::trim_start).filter(|line| line.starts_with("import ") || line.starts_with("from "))
    {
        let names: Vec<_> = words(line).skip(1).map(|name| name.trim_start_matches('.').replace('.', "/")).collect();
        for name in &names {
            // `from package import module` names one within the first.
            for stem in [name.clone(), format!("{}/{name}", names[0])] {
                add_module(path.parent().map(|folder| folder.join(stem.trim_start_matches('/'))), programs);
            }
        }
    }
}
