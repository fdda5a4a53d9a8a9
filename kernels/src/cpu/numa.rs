//! Keeps a shard on one NUMA node.
//!
//! Linux puts a page on the node of the thread that first writes it, and a new thread inherits its
//! parent's CPUs. So it is enough that whichever thread loads, starts or runs a shard moves there
//! while it does so.

use std::fs;

/// The CPUs of one node that the process may use.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Node(Vec<usize>);

impl Node {
    /// A node for each of `count` shards with up to `threads` threads, or `None` where the machine
    /// has one node or the shards do not divide among them.
    pub(super) fn for_shards(count: usize, threads: usize) -> Option<Vec<Self>> {
        let allowed = affinity::get()?;
        let read = |name: &str| {
            let list = fs::read_to_string(format!("/sys/devices/system/node/{name}"));
            parse_list(&list.ok()?)
        };
        let mut nodes = Vec::new();
        for id in read("has_cpu")? {
            let mut cpus = read(&format!("node{id}/cpulist"))?;
            cpus.retain(|cpu| allowed.contains(cpu));
            if !cpus.is_empty() {
                nodes.push(Self(cpus));
            }
        }
        share_out(&nodes, count, threads)
    }

    /// Moves this thread to the node, until the result is dropped.
    pub(super) fn visit(&self) -> Option<Visit> {
        let home = affinity::get()?;
        affinity::set(&self.0);
        Some(Visit { home })
    }
}

pub(super) struct Visit {
    home: Vec<usize>,
}

impl Drop for Visit {
    fn drop(&mut self) {
        affinity::set(&self.home);
    }
}

fn share_out(nodes: &[Node], count: usize, threads: usize) -> Option<Vec<Node>> {
    if nodes.len() < 2 || !count.is_multiple_of(nodes.len()) {
        return None;
    }
    let per_node = count / nodes.len();
    // Threads that had to share a CPU would lose more than local memory gains.
    let has_room = nodes.iter().all(|node| per_node * threads <= node.0.len());
    has_room.then(|| Vec::from_iter((0..count).map(|shard| nodes[shard / per_node].clone())))
}

/// The numbers of a list such as `0-3,8`.
fn parse_list(text: &str) -> Option<Vec<usize>> {
    let mut numbers = Vec::new();
    for range in text.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        numbers.extend(first.parse::<usize>().ok()?..=last.parse().ok()?);
    }
    Some(numbers)
}

/// The CPUs that the calling thread may run on.
#[cfg(target_os = "linux")]
mod affinity {
    use libc::{CPU_ISSET, CPU_SET, CPU_SETSIZE, cpu_set_t};

    pub(super) fn get() -> Option<Vec<usize>> {
        // SAFETY: zeros are an empty set, the kernel is told its size, and each CPU lies within it.
        unsafe {
            let mut set: cpu_set_t = std::mem::zeroed();
            let found = libc::sched_getaffinity(0, size_of_val(&set), &mut set) == 0;
            let cpus = (0..CPU_SETSIZE as usize).filter(|&cpu| CPU_ISSET(cpu, &set));
            found.then(|| cpus.collect())
        }
    }

    /// A refusal costs only speed, so it is ignored.
    pub(super) fn set(cpus: &[usize]) {
        // SAFETY: zeros are an empty set, `CPU_SET` checks its index, and the kernel is told the size.
        unsafe {
            let mut set: cpu_set_t = std::mem::zeroed();
            cpus.iter().for_each(|&cpu| CPU_SET(cpu, &mut set));
            libc::sched_setaffinity(0, size_of_val(&set), &set);
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod affinity {
    pub(super) fn get() -> Option<Vec<usize>> {
        None
    }

    pub(super) fn set(_: &[usize]) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_take_nodes_only_where_they_divide_among_them_and_fit() {
        let nodes = ["0-1,4-5\n", "2,3,6-7\n"].map(|list| Node(parse_list(list).unwrap()));
        let [first, second] = [[0, 1, 4, 5], [2, 3, 6, 7]].map(|cpus| Node(cpus.into()));
        let pairs = vec![first.clone(), first, second.clone(), second];
        assert_eq!(share_out(&nodes, 4, 2), Some(pairs));
        assert_eq!(share_out(&nodes, 4, 3), None);
        assert_eq!(share_out(&nodes, 3, 1), None);
        assert_eq!(share_out(&nodes, 1, 1), None);
        assert_eq!(share_out(&nodes[..1], 2, 1), None);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_visit_ends_but_the_threads_that_it_started_stay() {
        let home = affinity::get().unwrap();
        let node = Node(vec![home[0]]);
        let visit = node.visit();
        let worker = std::thread::spawn(affinity::get);
        drop(visit);
        assert_eq!(worker.join().unwrap(), Some(node.0));
        assert_eq!(affinity::get(), Some(home));
    }
}
