//! The limits on what is parsed and evaluated, and the budget that holds one evaluation to them.

use crate::error::{Error, Result};
use crate::value::Value;

const MIB: usize = 1 << 20;
pub(crate) const MAX_SOURCE_BYTES: usize = MIB;
/// Brackets, calls and operators inside one another. Sized for a 2 MiB stack in a debug build.
pub(crate) const MAX_NESTING: usize = 100;
pub(crate) const MAX_VALUE_DEPTH: usize = 128;
pub(crate) const MAX_VALUE_BYTES: usize = 32 * MIB;
const MAX_ALLOCATED_BYTES: usize = 128 * MIB;
const MAX_STEPS: usize = 10_000_000;
const BYTES_READ_PER_STEP: usize = 32;

pub(crate) fn check_source(bytes: usize) -> Result<()> {
    if bytes > MAX_SOURCE_BYTES {
        return Err(Error::limit(format!("expression is longer than the limit of {MAX_SOURCE_BYTES} bytes")));
    }
    Ok(())
}

pub(crate) fn check_nesting(depth: usize) -> Result<()> {
    if depth > MAX_NESTING {
        return Err(Error::limit(format!("expression is nested deeper than the limit of {MAX_NESTING} levels")));
    }
    Ok(())
}

/// Call before building anything that can be much larger than its inputs.
pub(crate) fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_VALUE_BYTES {
        return Err(Error::limit(format!("value is larger than the limit of {} MiB", MAX_VALUE_BYTES / MIB)));
    }
    Ok(())
}

pub(crate) fn check_items(count: usize) -> Result<()> {
    check_size(count.saturating_mul(size_of::<Value>()))
}

/// What one evaluation, or all the tags of one text together, have used.
#[derive(Default)]
pub(crate) struct Budget {
    steps: usize,
    allocated: usize,
}

impl Budget {
    pub(crate) fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps = self.steps.saturating_add(steps);
        if self.steps > MAX_STEPS {
            return Err(Error::limit(format!("evaluation takes more than the limit of {MAX_STEPS} steps")));
        }
        Ok(())
    }

    pub(crate) fn read(&mut self, bytes: usize) -> Result<()> {
        self.spend(bytes / BYTES_READ_PER_STEP)
    }

    pub(crate) fn allocate(&mut self, bytes: usize) -> Result<()> {
        self.allocated = self.allocated.saturating_add(bytes);
        if self.allocated > MAX_ALLOCATED_BYTES {
            let limit = MAX_ALLOCATED_BYTES / MIB;
            return Err(Error::limit(format!("memory budget exceeded: evaluation allocates more than {limit} MiB")));
        }
        Ok(())
    }

    /// Accounts for a new value, and refuses one that is too large or too deep to print, compare or drop.
    pub(crate) fn admit(&mut self, value: Value) -> Result<Value> {
        if value.depth() > MAX_VALUE_DEPTH {
            return Err(Error::limit(format!("value is nested deeper than the limit of {MAX_VALUE_DEPTH} levels")));
        }
        check_size(value.weight())?;
        self.allocate(value.weight() - size_of::<Value>())?;
        Ok(value)
    }
}
