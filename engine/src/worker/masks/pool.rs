//! A thread pool in which tenants take turns.
//!
//! A mask cannot be interrupted and may take seconds. So one tenant never holds more than half of
//! the threads, and a free thread goes to the tenant that holds the fewest.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rayon::{ThreadPool, ThreadPoolBuilder};

type Work = Box<dyn FnOnce() + Send>;

pub(super) struct FairPool {
    threads: ThreadPool,
    queues: Arc<Queues>,
}

struct Queues {
    threads_per_tenant: usize,
    /// The tenants that have work, starting with the one whose turn is longest ago.
    tenants: Mutex<Vec<Queue>>,
}

struct Queue {
    tenant: u64,
    running: usize,
    waiting: VecDeque<Work>,
}

impl FairPool {
    pub(super) fn new(threads_per_tenant: usize) -> Self {
        let threads = ThreadPoolBuilder::new()
            .num_threads(2 * threads_per_tenant)
            .thread_name(|_| "grammar".into());
        Self {
            threads: threads.build().expect("a few threads can be started"),
            queues: Arc::new(Queues {
                threads_per_tenant,
                tenants: Mutex::default(),
            }),
        }
    }

    pub(super) fn spawn(&self, tenant: u64, work: impl FnOnce() + Send + 'static) {
        if !self.queues.add(tenant, Box::new(work)) {
            return;
        }
        let queues = self.queues.clone();
        self.threads.spawn(move || {
            let mut finished = None;
            while let Some((tenant, work)) = queues.next(finished) {
                work();
                finished = Some(tenant);
            }
        });
    }
}

impl Queues {
    fn lock(&self) -> MutexGuard<'_, Vec<Queue>> {
        self.tenants.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Queues `work`, and says whether the tenant may have another thread for it. If not, one of
    /// its running threads takes it later.
    fn add(&self, tenant: u64, work: Work) -> bool {
        let mut tenants = self.lock();
        let Some(queue) = tenants.iter_mut().find(|queue| queue.tenant == tenant) else {
            tenants.push(Queue {
                tenant,
                running: 0,
                waiting: [work].into(),
            });
            return true;
        };
        queue.waiting.push_back(work);
        queue.running < self.threads_per_tenant
    }

    /// A free thread's next work and its tenant. The thread has just done work for `finished`.
    fn next(&self, finished: Option<u64>) -> Option<(u64, Work)> {
        let mut tenants = self.lock();
        tenants.retain_mut(|queue| {
            queue.running -= usize::from(finished == Some(queue.tenant));
            queue.running > 0 || !queue.waiting.is_empty()
        });
        let may_start = |queue: &Queue| queue.running < self.threads_per_tenant;
        let (position, _) = (tenants.iter().enumerate())
            .filter(|(_, queue)| may_start(queue) && !queue.waiting.is_empty())
            .min_by_key(|(_, queue)| queue.running)?;
        tenants[position..].rotate_left(1);
        let queue = tenants.last_mut()?;
        queue.running += 1;
        Some((queue.tenant, queue.waiting.pop_front()?))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;
    use std::time::Duration;

    use super::*;

    #[test]
    fn one_tenants_endless_work_leaves_threads_for_another_and_none_is_lost() {
        let (pool, (done, results)) = (FairPool::new(2), channel());
        let next = || results.recv_timeout(Duration::from_secs(60)).unwrap();
        let gate = Arc::new(Mutex::new(()));
        let closed = gate.lock().unwrap();
        for _ in 0..100 {
            let (gate, done) = (gate.clone(), done.clone());
            pool.spawn(1, move || {
                drop(gate.lock());
                done.send(1).unwrap();
            });
        }
        pool.spawn(2, move || done.send(2).unwrap());
        assert_eq!(next(), 2);
        drop(closed);
        (0..100).for_each(|_| assert_eq!(next(), 1));
    }

    #[test]
    fn a_free_thread_goes_to_the_tenant_with_the_fewest_and_then_in_turn() {
        let queues = FairPool::new(2).queues;
        let add = |tenant, count| (0..count).for_each(|_| _ = queues.add(tenant, Box::new(|| ())));
        let next = |finished| queues.next(finished).map(|(tenant, _)| tenant);
        add(1, 9);
        add(2, 9);
        assert_eq!(
            [None; 5].map(next),
            [Some(1), Some(2), Some(1), Some(2), None]
        );
        add(3, 1);
        assert_eq!([Some(1), Some(3)].map(next), [Some(3), Some(1)]);
    }
}
