//! Pages behind a sliding window are freed, and the prefix cache needs only those before a hit.

use super::*;

/// The window's 21 positions and a step's 24 rows touch at most this many pages.
const WINDOW_PAGES: usize = 4;

#[test]
fn a_pool_of_a_window_and_a_step_serves_a_sequence_of_any_length() {
    let request = Request {
        prompt_logprobs: Some(0),
        ..request(1, 300, 300)
    };
    for (prefix_caching, speculate) in [(false, false), (true, true)] {
        let setup = Setup {
            specs: &[WINDOW],
            pages: WINDOW_PAGES,
            prefix_caching,
            speculate,
            long_rope_after: 400,
            ..ROOMY
        };
        let mut harness = setup.start();
        assert_eq!(harness.run(&request), setup.expected(&request));
        assert_eq!(harness.stats().preemptions, 0);
        harness.assert_idle();
    }
}

#[test]
fn only_the_windowed_groups_of_a_mixed_model_give_pages_up() {
    let mut harness = Setup {
        specs: MIXED,
        ..ROOMY
    }
    .start();
    let _stream = harness.submit(&request(1, 20, 300));
    harness.steps(140);
    // The next row is at position 159, in the tenth page, and attends from position 139, in the
    // ninth.
    assert_eq!(harness.used_pages(), 10 + 2 * 2);
}

#[test]
fn a_prefix_that_lies_behind_the_window_is_still_a_hit() {
    for specs in [&[WINDOW], MIXED] {
        let setup = Setup {
            specs,
            prefix_caching: true,
            ..ROOMY
        };
        let mut harness = setup.start();
        harness.run(&request(1, 200, 1));
        for (length, cached) in [(17, 16), (100, 96), (230, 192)] {
            let reply = harness.run(&request(1, length, 5));
            assert_eq!(reply, setup.expected(&request(1, length, 5)));
            assert_eq!(reply.cached, cached);
        }
    }
}

#[test]
fn a_hit_needs_only_the_pages_in_its_window() {
    for (specs, pages) in [(&[WINDOW][..], 6), (MIXED, 26)] {
        let setup = Setup {
            specs,
            pages,
            prefix_caching: true,
            ..ROOMY
        };
        let mut harness = setup.start();
        // This reuses the pages at the start of its windowed groups.
        harness.run(&request(1, 200, 1));
        for (length, cached) in [(210, 192), (40, 0)] {
            let reply = harness.run(&request(1, length, 5));
            assert_eq!(reply, setup.expected(&request(1, length, 5)));
            assert_eq!(reply.cached, cached);
        }
    }
}
