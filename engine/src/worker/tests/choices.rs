//! A request's choices read their prompt once, and are what separate requests would be.

use std::ops::Range;

use super::*;
use crate::SubmitError;

fn separately(setup: Setup, request: &Request, choices: Range<u64>) -> Vec<Reply> {
    let replies = choices.map(|index| {
        let mut choice = request.clone();
        choice.sampling.seed = choice.sampling.seed.map(|seed| seed + index);
        setup.expected(&choice)
    });
    replies.collect()
}

#[test]
fn the_prompt_takes_its_rows_once_and_each_token_takes_one() {
    for setup in [
        ROOMY,
        Setup {
            prefix_caching: true,
            ..ROOMY
        },
        Setup {
            max_num_seqs: 1,
            ..ROOMY
        },
        Setup {
            max_num_seqs: 2,
            specs: MIXED,
            ..ROOMY
        },
        Setup {
            max_num_seqs: 2,
            specs: &[WINDOW],
            ..ROOMY
        },
        Setup {
            state_pages: 3,
            prefix_caching: true,
            ..ROOMY
        },
        Setup {
            state_pages: 3,
            max_num_seqs: 1,
            specs: &[],
            ..ROOMY
        },
    ] {
        for (prompt, prompt_logprobs) in [
            (1, Some(0)),
            (32, None),
            (33, None),
            (75, None),
            (75, Some(0)),
        ] {
            let request = Request {
                prompt_logprobs,
                ..request(1, prompt, 30)
            };
            let mut harness = setup.start();
            let replies = harness.finish(harness.submit_choices(&request, 5));
            assert_eq!(replies, separately(setup, &request, 0..5), "{setup:?}");
            assert!(replies[0] != replies[1] && replies.iter().all(|reply| reply.cached == 0));
            assert_eq!(harness.rows(), prompt as usize - 1 + 5 * 30, "{setup:?}");
            harness.assert_idle();
        }
    }
}

#[test]
fn each_choice_follows_the_grammar_by_itself() {
    let request = Request {
        grammar: Some(Box::new(NoRepeats::within(99))),
        ..request(1, 40, 10)
    };
    let mut harness = ROOMY.start();
    let replies = harness.finish(harness.submit_choices(&request, 3));
    assert_eq!(replies, separately(ROOMY, &request, 0..3));
    assert_eq!(harness.rows(), 39 + 3 * 10);
}

#[test]
fn every_choice_reports_only_what_came_from_the_prefix_cache() {
    let mut harness = Setup {
        prefix_caching: true,
        ..ROOMY
    }
    .start();
    harness.run(&request(1, 20, 1));
    let replies = harness.finish(harness.submit_choices(&request(1, 70, 2), 3));
    assert_eq!(
        Vec::from_iter(replies.iter().map(|reply| reply.cached)),
        [16; 3]
    );
}

#[test]
fn the_others_go_on_when_the_choice_that_reads_the_prompt_is_cancelled() {
    let setup = Setup {
        max_num_seqs: 1,
        ..ROOMY
    };
    let request = Request {
        prompt_logprobs: Some(0),
        ..request(1, 30, 8)
    };
    // The prompt is scored in three steps. Cut short, it is read afresh by the next choice.
    for (steps, rows_left) in [(0, 29 + 16), (2, 29 + 16), (3, 16), (5, 16)] {
        let mut harness = setup.start();
        let mut choices = harness.submit_choices(&request, 3);
        harness.steps(steps);
        let rows = harness.rows();
        choices.remove(0);
        assert_eq!(harness.finish(choices), separately(setup, &request, 1..3));
        assert_eq!(harness.rows() - rows, rows_left);
        harness.assert_idle();
    }
}

#[test]
fn a_preempted_choice_recomputes_only_its_own_tokens() {
    let (setup, request) = (Setup { pages: 32, ..ROOMY }, request(1, 300, 60));
    let mut harness = setup.start();
    let replies = harness.finish(harness.submit_choices(&request, 4));
    assert_eq!(replies, separately(setup, &request, 0..4));
    let preemptions = harness.stats().preemptions as usize;
    assert!((1..5).contains(&preemptions));
    assert!(harness.rows() <= 299 + (4 + preemptions) * 60);
    harness.assert_idle();
}

#[test]
fn choices_finish_in_a_pool_that_holds_only_one_and_across_a_rope_switch() {
    let request = request(1, 58, 6);
    for setup in [
        Setup { pages: 4, ..ROOMY },
        Setup {
            pages: 4 + 3,
            state_pages: 3,
            ..ROOMY
        },
        Setup {
            long_rope_after: 60,
            state_pages: 3,
            prefix_caching: true,
            speculate: true,
            ..ROOMY
        },
        Setup {
            pages: 4,
            specs: &[WINDOW],
            prefix_caching: true,
            ..ROOMY
        },
        Setup {
            long_rope_after: 58,
            ..ROOMY
        },
        Setup {
            long_rope_after: 60,
            speculate: true,
            specs: MIXED,
            ..ROOMY
        },
    ] {
        let mut harness = setup.start();
        let replies = harness.finish(harness.submit_choices(&request, 3));
        assert_eq!(replies, separately(setup, &request, 0..3), "{setup:?}");
        harness.assert_idle();
    }
}

#[test]
fn choices_that_wait_for_their_prompt_hold_up_no_later_request() {
    let mut harness = ROOMY.start();
    let _streams = [1, 2].map(|seed| harness.submit_choices(&request(seed, 5, 9), 3));
    harness.steps(2);
    assert_eq!(harness.runner.script().steps, [(10, vec![]), (6, vec![])]);
}

#[test]
fn a_queue_with_no_room_for_every_choice_takes_none() {
    let harness = ROOMY.start();
    let refusal = harness
        .queue
        .submit(request(1, 5, 9), harness.queue.capacity + 1);
    assert!(matches!(refusal, Err(SubmitError::QueueFull { .. })));
    harness.assert_idle();
}
