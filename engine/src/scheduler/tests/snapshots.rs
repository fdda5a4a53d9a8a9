//! Which snapshots of recurrent states the prefix cache keeps.

use super::*;

const STATE_PAGES: usize = 10;

fn hybrid(pages: usize) -> Scheduler {
    let mut config = CONFIG;
    (config.limits.rows, config.limits.state_pages) = (1000, STATE_PAGES);
    let cache = KvCache::new(&[CacheSpec::Full], config.limits, pages, pages);
    Scheduler::new(config, cache)
}

/// Runs a request that goes on to `text`, and returns how many tokens it did not compute.
fn serve(scheduler: &mut Scheduler, text: &[u32], prompt_len: usize) -> usize {
    let request = request(Share::default(), &text[..prompt_len]);
    let id = scheduler.add(request, 1).start;
    let (mut cached, mut length) = (None, prompt_len);
    while length < text.len() {
        let chunk = scheduler.plan(|_, _| Readiness::Ready).remove(0);
        cached.get_or_insert(chunk.positions.start);
        length = length.max(chunk.positions.end + 1);
        scheduler.commit(&chunk, &text[..length]);
    }
    scheduler.remove(id);
    cached.unwrap()
}

/// As [`serve`] for one token. The prompt is runs of one token, each with its length.
fn read(scheduler: &mut Scheduler, runs: &[(u32, usize)]) -> usize {
    let runs = runs.iter().map(|&(token, length)| vec![token; length]);
    let text = Vec::from_iter(runs.flatten().chain([0]));
    serve(scheduler, &text, text.len() - 1)
}

#[test]
fn a_next_turn_hits_even_if_the_prompts_last_tokens_are_rendered_again() {
    for (prompt, cached) in [(96, 80), (98, 80), (103, 80), (104, 96), (111, 96)] {
        let mut scheduler = hybrid(200);
        read(&mut scheduler, &[(1, prompt - 4), (2, 4)]);
        assert_eq!(read(&mut scheduler, &[(1, prompt - 4), (3, 50)]), cached);
    }
}

#[test]
fn a_reply_keeps_only_its_latest_snapshot() {
    let mut scheduler = hybrid(200);
    serve(&mut scheduler, &[1; 300], 40);
    assert_eq!(scheduler.cache.cached_pages(), 18 + 2 * STATE_PAGES);
    assert_eq!(read(&mut scheduler, &[(1, 300), (2, 30)]), 288);
    assert_eq!(read(&mut scheduler, &[(1, 280), (3, 30)]), 32);
}

#[test]
fn a_shared_start_is_a_hit_once_two_prompts_have_shown_where_it_ends() {
    let mut scheduler = hybrid(200);
    let cached = [2, 3, 4, 5].map(|own| read(&mut scheduler, &[(1, 70), (own, 60)]));
    assert_eq!(cached, [0, 0, 64, 64]);
}

#[test]
fn a_long_prompt_has_snapshots_along_the_way() {
    let mut scheduler = hybrid(2000);
    read(&mut scheduler, &[(1, 10_000)]);
    assert_eq!(scheduler.cache.cached_pages(), 625 + 3 * STATE_PAGES);
    assert_eq!(read(&mut scheduler, &[(1, 9000), (2, 100)]), 8192);
}

#[test]
fn snapshots_of_short_prompts_do_not_flush_the_cache() {
    let mut scheduler = hybrid(150);
    read(&mut scheduler, &[(1, 408)]);
    // Their snapshots would fill the pool four times.
    (2..62).for_each(|token| _ = read(&mut scheduler, &[(token, 24)]));
    assert_eq!(read(&mut scheduler, &[(1, 408)]), 400);
}

#[test]
fn a_pool_with_no_room_beside_a_snapshot_overwrites_it() {
    let mut scheduler = hybrid(7 + 2 * STATE_PAGES);
    read(&mut scheduler, &[(1, 104)]);
    assert_eq!(read(&mut scheduler, &[(1, 104), (2, 100)]), 96);
    assert_eq!(read(&mut scheduler, &[(1, 104)]), 0);
}
