//! Data templates: lists an artifact's keys, transforms the list, and reports it as the node's `result`.

use argosy_core::{CommandEnd, Outputs, Template};
use argosy_inpod::trace::Operation;
use argosy_inpod::{Ending, FAILURE, Files, Flags, Report};
use argosy_work::data::{self, DataError};
use jiff::Timestamp;

use crate::Error;
use crate::artifacts::Transfers;
use crate::report::Connection;

/// Its pod has no other supervisor, so this writes the task result itself.
pub(crate) fn run(flags: &Flags, files: &Files) -> Result<(), Error> {
    let started_at = Timestamp::now();
    let connection = Connection::new(flags, files)?;
    let template = files.template()?;
    let result = Operation::begin("processDataTemplate").around(|| process(files, &template));
    let exit_code = Some(if result.is_ok() { 0 } else { FAILURE });
    connection.complete(Report {
        outputs: result.as_ref().ok().map(|result| Outputs { result: Some(result.clone()), ..Outputs::default() }),
        ending: Some(Ending { exit_code, command: CommandEnd::Ended, started_at, finished_at: Timestamp::now() }),
        ..Report::default()
    })?;
    result.map(drop)
}

fn process(files: &Files, template: &Template) -> Result<String, Error> {
    let source = data::source(template)?;
    let transfers = Transfers::new(files, template)?;
    let keys = transfers.runtime.block_on(transfers.storage.list(&source)).map_err(DataError::of)?;
    Ok(data::transform(template, &keys)?)
}
