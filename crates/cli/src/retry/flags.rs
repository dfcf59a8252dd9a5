//! `--output`, which gives a skipped step's output, and like every command's also chooses the format.

use clap::ValueEnum;

use crate::offline::parse_pair;
use crate::output::{self, PageFormat};

#[derive(clap::Args)]
#[group(id = "output-flags")]
pub(crate) struct OutputFlags {
    /// NAME=VALUE or STEP.NAME=VALUE gives a skipped step's parameter, its `result`, or the key of its artifact.
    /// Without `=`, this is the format to print in: text, json or yaml, and for a run also html
    #[arg(short = 'o', long = "output", value_name = "NAME=VALUE|FORMAT", value_parser = parse)]
    given: Vec<Given>,
}

#[derive(Clone)]
enum Given {
    Format(PageFormat),
    Value(String, String),
}

fn parse(text: &str) -> Result<Given, &'static str> {
    match PageFormat::from_str(text, false) {
        Ok(format) => Ok(Given::Format(format)),
        Err(_) => parse_pair(text)
            .map(|(name, value)| Given::Value(name, value))
            .map_err(|_| "expected NAME=VALUE, or a format such as json"),
    }
}

impl OutputFlags {
    pub(crate) fn flags(&self) -> output::PageFlags {
        let format = |given: &Given| if let Given::Format(format) = given { Some(*format) } else { None };
        output::PageFlags { format: self.given.iter().rev().find_map(format).unwrap_or_default() }
    }

    pub(crate) fn values(&self) -> Vec<(String, String)> {
        let value = |given: &Given| {
            if let Given::Value(name, value) = given { Some((name.clone(), value.clone())) } else { None }
        };
        self.given.iter().filter_map(value).collect()
    }
}
