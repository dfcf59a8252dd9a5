//! Turns what a command has written into the values of its step.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use argosy_core::Parameter;

/// The most that a parameter's file may hold: the API server takes no larger request.
const MAX_PARAMETER_BYTES: u64 = 3 << 20;
/// How much of the end of standard output `result` keeps.
pub const MAX_RESULT_BYTES: usize = 256 * 1024;
/// Only the last line of the progress file counts.
const PROGRESS_TAIL_BYTES: u64 = 4096;

#[derive(Debug, thiserror::Error)]
#[error("output parameter {0} is larger than the limit of {MAX_PARAMETER_BYTES} bytes")]
pub struct TooLarge(String);

/// The file in the main container that an output parameter comes from, if it comes from one.
pub fn source(parameter: &Parameter) -> Option<&str> {
    parameter.value_from.as_ref()?.path.get()
}

/// Reads one byte past the limit, which shows [`fill`] that the file is too large.
pub fn read_parameter(file: File) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    file.take(MAX_PARAMETER_BYTES + 1).read_to_end(&mut content)?;
    Ok(content)
}

/// Gives the parameter its file's content, or its default if that cannot be read.
pub fn fill<E: From<TooLarge>>(parameter: &mut Parameter, content: Result<Vec<u8>, E>) -> Result<(), E> {
    let default = parameter.value_from.as_ref().and_then(|from| from.default.as_ref());
    let content = content.or_else(|error| default.map(|text| text.as_bytes().to_vec()).ok_or(error))?;
    if content.len() as u64 > MAX_PARAMETER_BYTES {
        return Err(TooLarge(parameter.name.to_string()).into());
    }
    parameter.value = Some(String::from_utf8_lossy(without_newline(&content)).into_owned().into());
    Ok(())
}

/// A step's `result`, from the end of its standard output.
pub fn result(stdout: &[u8]) -> String {
    let text = without_newline(stdout);
    String::from_utf8_lossy(&text[text.len().saturating_sub(MAX_RESULT_BYTES)..]).into_owned()
}

/// The last `N/M` that a command has written to its progress file.
pub fn progress_in(file: &Path) -> Option<String> {
    last_line(&String::from_utf8_lossy(&tail(file, PROGRESS_TAIL_BYTES).ok()?))
}

/// The last bytes of a file.
pub fn tail(path: &Path, bytes: u64) -> io::Result<Vec<u8>> {
    let mut file = open(path)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(bytes)))?;
    let mut content = Vec::new();
    file.take(bytes).read_to_end(&mut content)?;
    Ok(content)
}

/// Opening a pipe would wait for ever.
pub fn open(path: &Path) -> io::Result<File> {
    if fs::metadata(path)?.is_file() { File::open(path) } else { Err(io::Error::other("not a regular file")) }
}

fn without_newline(content: &[u8]) -> &[u8] {
    content.strip_suffix(b"\n").unwrap_or(content)
}

fn last_line(text: &str) -> Option<String> {
    let (done, total) = text.trim().lines().next_back()?.trim().split_once('/')?;
    let (done, total): (i64, i64) = (done.parse().ok()?, total.parse().ok()?);
    (total > 0 && (0..=total).contains(&done)).then(|| format!("{done}/{total}"))
}

#[cfg(test)]
mod tests {
    use super::last_line;

    #[test]
    fn only_a_valid_last_line_is_progress() {
        assert_eq!(last_line("1/10\n 2/10 \n\n").as_deref(), Some("2/10"));
        for invalid in ["", "1/10\nhalf", "3/2", "-1/2", "0/0", "1/2/3"] {
            assert_eq!(last_line(invalid), None, "{invalid}");
        }
    }
}
