//! The engine's load, as metrics report it. Each choice of a request counts as a request.

/// A page holds 16 tokens of one cache group, which is every layer unless only some have a sliding
/// window, or a part of a recurrent state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stats {
    /// Accepted and unfinished.
    pub requests: usize,
    pub running: usize,
    pub kv_pages: usize,
    pub free_kv_pages: usize,
    /// The part of the free ones that the prefix cache keeps.
    pub cached_kv_pages: usize,
    /// Requests that keep an adapter on the device.
    pub adapter_leases: usize,
    pub preemptions: u64,
    /// Speculative decoding's draft tokens, and those of them that were accepted.
    pub drafted_tokens: u64,
    pub accepted_tokens: u64,
}

/// One tenant's part of that load. A paused request is neither running nor waiting.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TenantStats {
    pub running: usize,
    pub waiting: usize,
    pub kv_pages: usize,
}
