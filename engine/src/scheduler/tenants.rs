//! Each tenant's queues, what it holds, and how much it has been served.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::SequenceId;
use crate::cache::{KvCache, SequencePages};
use crate::{Share, TenantStats};

pub(super) type TenantId = u64;

/// Identifies a request's prompt, as one set of rope factors rotates it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PromptKey {
    pub(super) first_choice: SequenceId,
    pub(super) long_rope: bool,
}

pub(super) struct Tenant {
    pub(super) id: TenantId,
    weight: f64,
    /// Tokens run, divided by the weight. The tenant with the least goes first.
    served: f64,
    pub(super) running: BTreeSet<SequenceId>,
    pub(super) waiting: BTreeSet<SequenceId>,
    /// The pages that a request's choices fork from. They are kept while any choice runs or waits,
    /// unless pages run out.
    pub(super) prompts: BTreeMap<PromptKey, SequencePages>,
    /// The distinct pages that `running` and `prompts` hold.
    pub(super) pages: usize,
}

impl Tenant {
    /// `amount` divided by the tenant's weight.
    pub(super) fn weighted(&self, amount: usize) -> f64 {
        amount as f64 / self.weight
    }

    pub(super) fn charge(&mut self, tokens: usize) {
        self.served += self.weighted(tokens);
    }

    /// Whether any of `ids` runs or waits.
    pub(super) fn has_any(&self, ids: Range<SequenceId>) -> bool {
        let mut active = self
            .running
            .range(ids.clone())
            .chain(self.waiting.range(ids));
        active.next().is_some()
    }

    /// Counts the pages that `change` takes or frees as this tenant's. Tenants share no page.
    pub(super) fn count_pages(
        &mut self,
        cache: &mut KvCache,
        change: impl FnOnce(&mut KvCache, &mut Self),
    ) {
        let free = cache.free_pages();
        change(cache, self);
        self.pages = self.pages + free - cache.free_pages();
    }

    pub(super) fn release_prompt(&mut self, cache: &mut KvCache, first_choice: SequenceId) {
        for long_rope in [false, true] {
            let key = PromptKey {
                first_choice,
                long_rope,
            };
            cache.release(self.prompts.remove(&key).unwrap_or_default());
        }
    }

    pub(super) fn stats(&self) -> TenantStats {
        TenantStats {
            running: self.running.len(),
            waiting: self.waiting.len(),
            kv_pages: self.pages,
        }
    }
}

/// The tenants that have a running or waiting sequence.
#[derive(Default)]
pub(super) struct Tenants(BTreeMap<TenantId, Tenant>);

impl Tenants {
    /// A newcomer starts level with the least served, so that being idle earns no credit.
    pub(super) fn join(&mut self, share: Share) -> &mut Tenant {
        let served = self.all().map(|tenant| tenant.served).reduce(f64::min);
        let tenant = self.0.entry(share.tenant).or_insert_with(|| Tenant {
            id: share.tenant,
            weight: 1.0,
            served: served.unwrap_or(0.0),
            running: BTreeSet::new(),
            waiting: BTreeSet::new(),
            prompts: BTreeMap::new(),
            pages: 0,
        });
        tenant.weight = f64::from(share.weight.max(1));
        tenant
    }

    pub(super) fn remove_idle(&mut self) {
        (self.0).retain(|_, tenant| !(tenant.running.is_empty() && tenant.waiting.is_empty()));
    }

    pub(super) fn get_mut(&mut self, id: TenantId) -> Option<&mut Tenant> {
        self.0.get_mut(&id)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Tenant> {
        self.0.values()
    }

    /// The least served first; among equals, the one that has fewer sequences running.
    pub(super) fn by_priority(&self) -> Vec<TenantId> {
        let mut tenants = Vec::from_iter(self.all());
        tenants.sort_by(|a, b| {
            (a.served.total_cmp(&b.served)).then(a.running.len().cmp(&b.running.len()))
        });
        tenants.into_iter().map(|tenant| tenant.id).collect()
    }

    /// The tenant that holds the most of something for its weight, if any holds some.
    pub(super) fn largest_holder(&self, held: impl Fn(&Tenant) -> usize) -> Option<&Tenant> {
        let holders = self.all().filter(|tenant| held(tenant) > 0);
        holders.max_by(|a, b| a.weighted(held(a)).total_cmp(&b.weighted(held(b))))
    }
}

impl std::ops::Index<TenantId> for Tenants {
    type Output = Tenant;

    fn index(&self, id: TenantId) -> &Tenant {
        &self.0[&id]
    }
}
