//! The small languages inside a workflow. Nothing here does I/O or reads a clock.
