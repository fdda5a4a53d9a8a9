//! The memory that a model is to fit.

use loraloom_kernels::{Capabilities, DeviceMemory};
use sysinfo::System;

use crate::EngineOptions;

/// The memory that this process may use, in bytes: the machine's, or its container's limit.
pub fn host_memory() -> usize {
    let mut system = System::new();
    system.refresh_memory();
    let limit = (system.cgroup_limits()).map_or(u64::MAX, |limits| limits.total_memory);
    system.total_memory().min(limit) as usize
}

/// The part of a device's own memory that models may use.
pub(crate) fn usable(memory: DeviceMemory, options: &EngineOptions) -> DeviceMemory {
    if !memory.is_unified {
        return memory;
    }
    let mut system = System::new();
    system.refresh_memory();
    // The driver counts the page cache as used, though the kernel gives it up on demand.
    let page_cache = (system.available_memory()).saturating_sub(system.free_memory()) as usize;
    let total = memory.total.min(host_memory());
    let beside_adapters = |bytes: usize| bytes.saturating_sub(options.host_adapter_memory);
    DeviceMemory {
        free: beside_adapters(total.min(memory.free + page_cache)),
        total: beside_adapters(total),
        ..memory
    }
}

#[derive(Clone)]
pub(super) struct Hardware {
    pub(super) device: Capabilities,
    pub(super) memory: Memory,
}

#[derive(Clone)]
pub(super) enum Memory {
    /// These bytes, which all shards share.
    Host(usize),
    /// One for each shard.
    Cards(Vec<Card>),
}

#[derive(Clone, Copy)]
pub(super) struct Card {
    /// What was [`usable`] before the model took any.
    pub(super) memory: DeviceMemory,
    /// What the loaded model was seen to take beyond its weights, or 0.
    pub(super) measured_working: usize,
}

impl Hardware {
    /// With no `cards`, the device works in the host's memory.
    pub(super) fn new(device: Capabilities, cards: Vec<DeviceMemory>) -> Self {
        let unmeasured = |memory| Card {
            memory,
            measured_working: 0,
        };
        let memory = match cards.is_empty() {
            true => Memory::Host(host_memory()),
            false => Memory::Cards(cards.into_iter().map(unmeasured).collect()),
        };
        Self { device, memory }
    }

    /// This hardware with `count` cards, of which the new ones are like the last. `None` where more
    /// shards would bring no more memory.
    pub(super) fn with_cards(&self, count: usize) -> Option<Self> {
        let Memory::Cards(mut cards) = self.memory.clone() else {
            return None;
        };
        let last = *cards.last().filter(|card| !card.memory.is_unified)?;
        cards.resize(count, last);
        Some(Self {
            device: self.device,
            memory: Memory::Cards(cards),
        })
    }

    /// Of all cards together.
    pub(super) fn free_bytes(&self) -> usize {
        match &self.memory {
            Memory::Host(bytes) => *bytes,
            Memory::Cards(cards) => {
                let free = cards.iter().map(|card| card.memory.free);
                free.fold(0, usize::saturating_add)
            }
        }
    }
}
