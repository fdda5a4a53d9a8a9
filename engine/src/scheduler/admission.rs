//! Finds pages and batch slots for sequences, by preempting others where that is fair.

use super::plan::Plan;
use super::snapshots::Snapshots;
use super::tenants::{Tenant, TenantId};
use super::{Scheduler, SequenceId};
use crate::cache::SequencePages;

/// What a tenant gives up when pages run out.
#[derive(Clone, Copy)]
enum Victim {
    Sequence(SequenceId),
    /// The shared prompt of the request whose first choice this is.
    Prompt(TenantId, SequenceId),
}

impl Scheduler {
    /// Gives each running sequence the pages for its next step, the oldest of a tenant first.
    pub(super) fn grow_or_preempt(&mut self) {
        let growth = |this: &Self, id| {
            let sequence = &this.sequences[&id];
            this.cache.growth(&sequence.pages, sequence.tokens)
        };
        let running = self.tenants.all().flat_map(|tenant| &tenant.running);
        for id in Vec::from_iter(running.copied().filter(|&id| growth(self, id) > 0)) {
            // A victim frees nothing if it shares all its pages. A preempted `id` needs none.
            while growth(self, id) > self.cache.free_pages() {
                let (_, victim, _) = self.page_victim().expect("the pool holds any one sequence");
                self.evict(victim);
            }
            self.update(id, |cache, _, sequence| {
                cache.grow(&mut sequence.pages, sequence.tokens);
            });
        }
    }

    /// Whether another choice of the same request is reading the prompt that `id` can then fork
    /// from.
    pub(super) fn waits_for_prompt(&self, id: SequenceId) -> bool {
        let sequence = &self.sequences[&id];
        let tenant = &self.tenants[sequence.share.tenant];
        let mut running = tenant.running.range(sequence.choices.clone());
        !tenant.prompts.contains_key(&sequence.prompt_key())
            && running.any(|other| {
                let other = &self.sequences[other];
                other.long_rope == sequence.long_rope && other.pages.computed < other.prompt_len
            })
    }

    /// Whether the sequence would not fit beside its tenant's running ones even if the tenant had
    /// the pool to itself. Holding other tenants back would not help it.
    pub(super) fn waits_for_own_tenant(&self, id: SequenceId) -> bool {
        let sequence = &self.sequences[&id];
        let own = &self.tenants[sequence.share.tenant];
        !own.running.is_empty()
            && own.pages
                + self.spare_pages(own.running.len())
                + self.cache.fork_cost(&self.reusable(id), sequence.tokens)
                > self.cache.total_pages()
    }

    /// Starts the sequence if there is room, or if a tenant with more than its share can make some.
    pub(super) fn admit(&mut self, id: SequenceId, plan: &mut Plan) -> bool {
        loop {
            let (sequence, running) = (&self.sequences[&id], self.running());
            let own = &self.tenants[sequence.share.tenant];
            let prefix = self.reusable(id);
            let cost = self.cache.fork_cost(&prefix, sequence.tokens);
            // Another tenant gives way only if it still holds as much afterwards. So two tenants
            // never take turns at throwing away each other's work.
            let victim = if running >= self.config.limits.sequences {
                let slots = |tenant: &Tenant| tenant.running.len();
                (self.tenants.largest_holder(slots))
                    .filter(|other| {
                        other.weighted(slots(other) - 1) >= own.weighted(slots(own) + 1)
                    })
                    .and_then(|other| other.running.last().copied().map(Victim::Sequence))
            } else if cost + self.spare_pages(running) > self.cache.free_pages() {
                self.page_victim().and_then(|(other, victim, pages)| {
                    let is_fair =
                        other.weighted(other.pages - pages) >= own.weighted(own.pages + cost);
                    // With nothing running, shared prompts hold the pages, and waiting frees none.
                    (is_fair || running == 0).then_some(victim)
                })
            } else {
                self.update(id, |cache, tenant, sequence| {
                    sequence.snapshots = Snapshots::new(cache, sequence, prefix.computed);
                    sequence.pages = cache.fork(&prefix, sequence.tokens);
                    tenant.waiting.remove(&id);
                    tenant.running.insert(id);
                });
                return true;
            };
            let Some(victim) = victim else { return false };
            self.evict(victim);
            if let Victim::Sequence(id) = victim {
                plan.withdraw(id);
            }
        }
    }

    /// The pages to leave free so that `running` sequences can each start a new one. Otherwise a
    /// newcomer would be preempted at once. With them goes room for one snapshot, without which a
    /// busy pool would never get any.
    pub(super) fn spare_pages(&self, running: usize) -> usize {
        running * self.cache.groups() + running.min(1) * self.cache.state_pages()
    }

    /// The longest prefix that a waiting sequence need not compute. Pages hold no logits, so it
    /// ends before the sequence's next output.
    fn reusable(&self, id: SequenceId) -> SequencePages {
        let sequence = &self.sequences[&id];
        let cached =
            (self.cache).lookup(&sequence.hashes, sequence.long_rope, sequence.next_output);
        let prompts = &self.tenants[sequence.share.tenant].prompts;
        match prompts.get(&sequence.prompt_key()) {
            Some(prompt) if prompt.computed > cached.computed => prompt.clone(),
            _ => cached,
        }
    }

    /// The tenant with the most pages for its weight, its newest holder of pages, and their count.
    /// A shared prompt goes just before the last running choice of its request.
    fn page_victim(&self) -> Option<(&Tenant, Victim, usize)> {
        let tenant = self.tenants.largest_holder(|tenant| tenant.pages)?;
        if let Some((key, prompt)) = tenant.prompts.last_key_value()
            && tenant.running.range(key.first_choice..).nth(1).is_none()
        {
            let victim = Victim::Prompt(tenant.id, key.first_choice);
            return Some((tenant, victim, prompt.count()));
        }
        let &newest = tenant.running.last()?;
        Some((tenant, Victim::Sequence(newest), self.pages(newest).count()))
    }

    fn evict(&mut self, victim: Victim) {
        match victim {
            Victim::Sequence(id) => {
                self.requeue(id);
                self.preemptions += 1;
            }
            Victim::Prompt(tenant, first_choice) => {
                let tenant = self.tenants.get_mut(tenant).expect("it holds pages");
                tenant.count_pages(&mut self.cache, |cache, tenant| {
                    tenant.release_prompt(cache, first_choice);
                });
            }
        }
    }
}
