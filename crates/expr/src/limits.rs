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
/// The same with the overhead of maps, arrays and strings, which is most of what small ones take.
const MAX_GROSS_BYTES: usize = 192 * MIB;
const MAX_STEPS: usize = 10_000_000;
const BYTES_READ_PER_STEP: usize = 32;
const BYTES_BUILT_PER_STEP: usize = 64;
/// What a map takes beyond its weight, however few entries it has: one node of a B-tree.
pub(crate) const MAP_OVERHEAD: usize = 512;
/// The same for a string or an array: its header, and the allocator's.
pub(crate) const ITEM_OVERHEAD: usize = 32;

fn refuse_if(is_past_limit: bool, message: impl FnOnce() -> String) -> Result<()> {
    if is_past_limit { Err(Error::limit(message())) } else { Ok(()) }
}

pub(crate) fn check_source(bytes: usize) -> Result<()> {
    refuse_if(bytes > MAX_SOURCE_BYTES, || format!("expression is longer than the limit of {MAX_SOURCE_BYTES} bytes"))
}

pub(crate) fn check_nesting(depth: usize) -> Result<()> {
    refuse_if(depth > MAX_NESTING, || format!("expression is nested deeper than the limit of {MAX_NESTING} levels"))
}

/// Call before building anything that can be much larger than its inputs.
pub(crate) fn check_size(bytes: usize) -> Result<()> {
    refuse_if(bytes > MAX_VALUE_BYTES, || format!("value is larger than the limit of {} MiB", MAX_VALUE_BYTES / MIB))
}

pub(crate) fn check_items(count: usize) -> Result<()> {
    check_size(count.saturating_mul(size_of::<Value>()))
}

/// Refuses a value that is too large or too deep to print, compare or drop.
pub(crate) fn check_value(value: &Value) -> Result<()> {
    let is_too_deep = value.depth() > MAX_VALUE_DEPTH;
    refuse_if(is_too_deep, || format!("value is nested deeper than the limit of {MAX_VALUE_DEPTH} levels"))?;
    check_size(value.weight())
}

/// What one evaluation, or all the tags of one text together, have used.
pub(crate) struct Budget {
    steps: usize,
    allocated: usize,
    /// With the overhead.
    gross_bytes: usize,
    work: usize,
    /// The most work that the caller allows.
    allowance: usize,
}

impl Budget {
    pub(crate) fn within(allowance: usize) -> Self {
        Self { steps: 0, allocated: 0, gross_bytes: 0, work: 0, allowance }
    }

    pub(crate) fn work(&self) -> usize {
        self.work
    }

    pub(crate) fn gross_bytes(&self) -> usize {
        self.gross_bytes
    }

    fn add_work(&mut self, work: usize) -> Result<()> {
        self.work = self.work.saturating_add(work);
        refuse_if(self.work > self.allowance, || "evaluation takes more work than is left for it".to_owned())
    }

    /// Accounts for bytes that count toward the caller's allowance, but toward no limit of the evaluation's own.
    pub(crate) fn build(&mut self, bytes: usize) -> Result<()> {
        self.add_work(bytes / BYTES_BUILT_PER_STEP)
    }

    pub(crate) fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps = self.steps.saturating_add(steps);
        refuse_if(self.steps > MAX_STEPS, || format!("evaluation takes more than the limit of {MAX_STEPS} steps"))?;
        self.add_work(steps)
    }

    pub(crate) fn read(&mut self, bytes: usize) -> Result<()> {
        self.spend(bytes / BYTES_READ_PER_STEP)
    }

    pub(crate) fn allocate(&mut self, bytes: usize) -> Result<()> {
        self.allocated = self.allocated.saturating_add(bytes);
        refuse_if(self.allocated > MAX_ALLOCATED_BYTES, || {
            format!("memory budget exceeded: evaluation allocates more than {} MiB", MAX_ALLOCATED_BYTES / MIB)
        })?;
        self.add_overhead(bytes)
    }

    pub(crate) fn add_overhead(&mut self, bytes: usize) -> Result<()> {
        self.gross_bytes = self.gross_bytes.saturating_add(bytes);
        refuse_if(self.gross_bytes > MAX_GROSS_BYTES, || {
            format!("memory budget exceeded: evaluation's values take more than {} MiB", MAX_GROSS_BYTES / MIB)
        })?;
        self.build(bytes)
    }

    /// Accounts for a new value, and refuses one that [`check_value`] does.
    pub(crate) fn admit(&mut self, value: Value) -> Result<Value> {
        check_value(&value)?;
        let overhead = match &value {
            Value::Map(_) => MAP_OVERHEAD,
            Value::Array(items) => ITEM_OVERHEAD * (1 + items.iter().filter(|item| item.is_sole_string()).count()),
            _ => 0,
        };
        self.allocate(value.weight() - size_of::<Value>())?;
        self.add_overhead(overhead)?;
        Ok(value)
    }
}
