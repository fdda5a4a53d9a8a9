//! Finds pages and places for sequences, by preempting others where that is fair.

use loraloom_kernels::PAGE_TOKENS;

use super::plan::Plan;
use super::tenants::Tenant;
use super::{Scheduler, SequenceId};

impl Scheduler {
    /// Counts the sequence as running, with pages for all its tokens: the first from the cache.
    fn start(&mut self, id: SequenceId) {
        let sequence = self.sequences.get_mut(&id).expect("queued sequences exist");
        let tenant = (self.tenants.get_mut(sequence.share.tenant)).expect("it is queued");
        let free = self.pool.free();
        sequence.pages = self.pool.find(sequence.reusable()).collect();
        for &page in &sequence.pages {
            self.pool.share(page);
        }
        sequence.cached = sequence.pages.len() * PAGE_TOKENS;
        tenant.pages += free - self.pool.free();
        tenant.waiting.remove(&id);
        tenant.running.insert(id);
        self.fit(id);
    }

    fn preempt(&mut self, id: SequenceId) {
        self.pause(id);
        self.resume(id);
        self.preemptions += 1;
    }

    /// The tenant with the largest weighted `holding` of those that have something running.
    fn greediest(&self, holding: impl Fn(&Tenant) -> usize) -> Option<(&Tenant, SequenceId)> {
        let holders = self
            .tenants
            .all()
            .filter_map(|tenant| Some((tenant, *tenant.running.last()?)));
        holders.max_by(|(a, _), (b, _)| a.weighted(holding(a)).total_cmp(&b.weighted(holding(b))))
    }

    pub(super) fn grow_or_preempt(&mut self) {
        let running = self.tenants.all().flat_map(|tenant| &tenant.running);
        let growing: Vec<SequenceId> = running
            .copied()
            .filter(|id| self.sequences[id].pages_needed() > self.pages(*id).len())
            .collect();
        for id in growing {
            // A victim frees nothing if it shares all its pages.
            while self.pool.free() == 0
                && !self.pages(id).is_empty()
                && let Some((_, youngest)) = self.greediest(|tenant| tenant.pages)
            {
                self.preempt(youngest);
            }
            // A decode needs one more page.
            if !self.pages(id).is_empty() {
                self.fit(id);
            }
        }
    }

    /// The free pages that starting the sequence would take.
    pub(super) fn cost(&self, id: SequenceId) -> usize {
        let sequence = &self.sequences[&id];
        let hits = self.pool.find(sequence.reusable());
        sequence.pages_needed() - hits.filter(|&page| self.pool.holders(page) > 0).count()
    }

    /// Whether the sequence would not fit even if its tenant had the pool to itself. Holding other
    /// tenants back would not help it.
    pub(super) fn waits_for_its_own(&self, id: SequenceId, cost: usize) -> bool {
        let own = &self.tenants[self.sequences[&id].share.tenant];
        own.pages + own.running.len() + cost > self.pool.total()
    }

    /// Starts the sequence if there is room, or if a tenant with more than its share can make some.
    pub(super) fn admit(&mut self, id: SequenceId, cost: usize, plan: &mut Plan) -> bool {
        let own = self.sequences[&id].share.tenant;
        loop {
            let (own, running) = (&self.tenants[own], self.running());
            // Another tenant gives way only if it still holds as much afterwards. So two tenants
            // never take turns at throwing away each other's work.
            let victim = if running >= self.limits.sequences {
                let victim = self.greediest(|tenant| tenant.running.len());
                victim.filter(|(other, _)| {
                    other.weighted(other.running.len() - 1) >= own.weighted(own.running.len() + 1)
                })
            // A spare page for each running sequence keeps the newcomer from being preempted at once.
            } else if cost + running > self.pool.free() {
                let victim = self.greediest(|tenant| tenant.pages);
                victim.filter(|&(other, youngest)| {
                    other.weighted(other.pages - self.pages(youngest).len())
                        >= own.weighted(own.pages + cost)
                })
            } else {
                self.start(id);
                return true;
            };
            let Some((_, victim)) = victim else {
                return false;
            };
            self.preempt(victim);
            plan.withdraw(victim);
        }
    }
}
