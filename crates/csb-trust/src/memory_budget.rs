use wasmi::ResourceLimiter;
use wasmi::errors::{LimiterError, MemoryError, TableError};

/// At least what wasmi stores for one table element.
const TABLE_ELEMENT_BYTES: u64 = 8;

/// One allowance for the linear memory and all tables together.
pub(crate) struct MemoryBudget {
    limit: u64,
    used: u64,
    /// What the last growth took, to give back if wasmi then fails to make it.
    reserved: u64,
    exceeded: bool,
}

impl MemoryBudget {
    pub(crate) fn new(limit: u64) -> Self {
        Self {
            limit,
            used: 0,
            reserved: 0,
            exceeded: false,
        }
    }

    pub(crate) fn is_exceeded(&self) -> bool {
        self.exceeded
    }

    /// Going over traps, where WebAssembly would return -1, so that the attempt is audited.
    fn reserve(&mut self, current: usize, desired: usize, unit: u64) -> Result<bool, LimiterError> {
        let bytes = (desired.saturating_sub(current) as u64).saturating_mul(unit);
        if bytes > self.limit - self.used {
            self.exceeded = true;
            return Err(LimiterError::ResourceLimiterDeniedAllocation);
        }
        self.used += bytes;
        self.reserved = bytes;
        Ok(true)
    }

    fn give_back(&mut self) -> Result<(), LimiterError> {
        self.used -= std::mem::take(&mut self.reserved);
        Ok(())
    }
}

impl ResourceLimiter for MemoryBudget {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> Result<bool, LimiterError> {
        self.reserve(current, desired, 1)
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> Result<bool, LimiterError> {
        self.reserve(current, desired, TABLE_ELEMENT_BYTES)
    }

    fn memory_grow_failed(&mut self, _: &MemoryError) -> Result<(), LimiterError> {
        self.give_back()
    }

    fn table_grow_failed(&mut self, _: &TableError) -> Result<(), LimiterError> {
        self.give_back()
    }

    fn instances(&self) -> usize {
        1
    }

    fn tables(&self) -> usize {
        16
    }

    fn memories(&self) -> usize {
        1
    }
}
