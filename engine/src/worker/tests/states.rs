//! Recurrent states survive chunks, preemption, drafts, choices, the prefix cache and failures.

use super::failures::{fail_next, failed, transient};
use super::*;

const STATE_PAGES: usize = 5;
const HYBRID: Setup = Setup {
    state_pages: STATE_PAGES,
    ..ROOMY
};
const CACHING: Setup = Setup {
    prefix_caching: true,
    ..HYBRID
};

#[test]
fn a_sequence_grows_only_by_its_attention_pages() {
    for (specs, pages) in [(HYBRID.specs, [1, 20]), (&[], [0, 0])] {
        let mut harness = Setup { specs, ..CACHING }.start();
        let _stream = harness.submit(&request(1, 5, 400));
        let used = [5, 300].map(|steps| {
            harness.steps(steps);
            harness.used_pages()
        });
        assert_eq!(used, pages.map(|pages| STATE_PAGES + pages));
    }
}

#[test]
fn no_pool_cache_or_draft_changes_a_reply() {
    let requests = [
        (1, 70, 90),
        (1, 50, 60),
        (2, 1, 99),
        (1, 33, 120),
        (1, 70, 40),
    ];
    let requests = requests.map(|(seed, prompt, output)| request(seed, prompt, output));
    for specs in [HYBRID.specs, MIXED, &[]] {
        let expected = requests
            .each_ref()
            .map(|it| Setup { specs, ..HYBRID }.expected(it));
        let (mut preemptions, mut accepted, mut rejected, mut cached) = (0, 0, 0, 0);
        // From a pool that holds one sequence.
        let least = STATE_PAGES + specs.len() * 10;
        for pages in [least, least + 2 * STATE_PAGES, least + 4 * STATE_PAGES, 400] {
            let setup = Setup {
                specs,
                pages,
                speculate: true,
                ..CACHING
            };
            let mut harness = setup.start();
            let replies = harness.finish(requests.iter().map(|it| harness.submit(it)).collect());
            assert_eq!(replies, expected, "{setup:?}");
            harness.assert_idle();
            let stats = harness.stats();
            preemptions += stats.preemptions;
            accepted += stats.accepted_tokens;
            rejected += stats.drafted_tokens - stats.accepted_tokens;
            cached += replies.iter().map(|reply| reply.cached).sum::<usize>();
        }
        assert!(accepted > 50 && rejected > 50 && cached > 0, "{specs:?}");
        // A sequence that never grows never takes another's pages.
        assert_eq!(preemptions == 0, specs.is_empty());
    }
}

#[test]
fn a_paused_sequence_resumes_from_its_last_page_boundary() {
    let (mut harness, request) = (CACHING.start(), request(1, 3, BACKLOG + 20));
    let unread = harness.submit(&request);
    harness.steps(BACKLOG + 5);
    assert_eq!(harness.used_pages(), 0);
    assert_eq!(harness.finish(vec![unread]), [HYBRID.expected(&request)]);
    assert!(harness.rows() <= 2 + request.max_tokens + 16);
}

#[test]
fn a_failed_step_is_recomputed_and_nobody_notices() {
    let request = Request {
        grammar: Some(Box::new(NoRepeats::within(99))),
        prompt_logprobs: Some(0),
        ..request(1, 30, 40)
    };
    for setup in [HYBRID, CACHING] {
        let mut undisturbed = setup.start();
        let expected = undisturbed.finish(undisturbed.submit_choices(&request, 2));
        for steps in [0, 1, 2, 3, 4, 30] {
            let mut harness = setup.start();
            let choices = harness.submit_choices(&request, 2);
            harness.steps(steps);
            fail_next(&harness, 1, &transient());
            assert_eq!(harness.finish(choices), expected, "after {steps} steps");
            assert!(harness.runner.script().faults.is_empty());
            harness.assert_idle();
        }
    }
}

#[test]
fn only_three_failures_with_no_progress_between_them_end_a_request() {
    let (mut harness, request) = (HYBRID.start(), request(1, 4, 20));
    let mut stream = harness.submit(&request);
    for failures in [2, 1, 1, 3] {
        harness.steps(1);
        fail_next(&harness, failures, &transient());
        harness.steps(failures);
    }
    let mut reply = Reply::default();
    assert!(reply.read(&mut stream));
    assert_eq!(reply.events[..4], HYBRID.expected(&request).events[..4]);
    assert_eq!(reply.events[4..], [failed(transient())]);
    harness.assert_idle();
}

#[test]
fn a_long_prompt_survives_failures_that_are_far_apart() {
    let (mut harness, request) = (HYBRID.start(), request(1, 10 * STEP_ROWS as u32, 3));
    let stream = harness.submit(&request);
    for steps in 1..=4 {
        harness.steps(steps);
        fail_next(&harness, 1, &transient());
        harness.steps(1);
    }
    assert_eq!(harness.finish(vec![stream]), [HYBRID.expected(&request)]);
}

#[test]
fn an_overflow_leaves_no_snapshot() {
    let mut harness = CACHING.start();
    let mut overflowing = request(1, 80, 5);
    // The snapshot at 64 is made a step before the first logits.
    overflowing.prompt[20] = OVERFLOWS;
    assert_eq!(
        harness.run(&overflowing).events,
        [TokenEvent::Unsampleable(SampleError::NoToken)]
    );
    assert_eq!(harness.stats().cached_kv_pages, 0);
    harness.assert_idle();
}
