//! How requests start, share steps, pause and end.

use super::*;
use crate::{Finish, Share};

#[test]
fn each_position_takes_one_row_and_company_changes_no_reply() {
    let requests = [request(1, 50, 10), request(2, 1, 30), request(3, 16, 1)];
    let mut harness = ROOMY.start();
    let replies = harness.finish(requests.iter().map(|it| harness.submit(it)).collect());
    assert_eq!(replies, requests.each_ref().map(|it| ROOMY.expected(it)));
    assert_eq!(harness.rows(), 59 + 30 + 16);
    let finishes = Vec::from_iter(replies[0].tokens().map(|token| token.finish));
    assert_eq!(
        finishes,
        [vec![None; 9], vec![Some(Finish::Length)]].concat()
    );
    harness.assert_idle();
}

#[test]
fn an_end_token_stops_a_reply_but_not_before_min_tokens() {
    let reply = ROOMY.expected(&Request {
        end_tokens: vec![0],
        min_tokens: 6,
        ..request(1, 5, 100)
    });
    let end = reply.ids().iter().position(|&id| id == 0).unwrap();
    assert!(end >= 6 && end + 1 == reply.ids().len());
    assert_eq!(
        reply.tokens().last().unwrap().finish,
        Some(Finish::EndToken)
    );
}

#[test]
fn a_dropped_stream_is_in_no_later_step() {
    let mut harness = ROOMY.start();
    let streams = [request(1, 3, 100), request(2, 90, 100)].map(|it| harness.submit(&it));
    harness.steps(2);
    let rows = harness.rows();
    drop(streams);
    harness.steps(1);
    assert_eq!(harness.rows(), rows);
    harness.assert_idle();
}

#[test]
fn a_slow_reader_is_paused_with_no_pages_and_loses_nothing() {
    let (mut harness, request) = (ROOMY.start(), request(1, 3, BACKLOG + 20));
    let unread = harness.submit(&request);
    harness.steps(BACKLOG + 5);
    let stats = harness.stats();
    assert_eq!(
        (stats.requests, stats.running, harness.used_pages()),
        (1, 0, 0)
    );
    assert_eq!(harness.finish(vec![unread]), [ROOMY.expected(&request)]);
}

#[test]
fn requests_on_different_adapters_share_steps_with_a_segment_for_each_adapter() {
    let mut harness = ROOMY.start();
    let [a, b] = [harness.adapter(), harness.adapter()];
    let requests = [Some(&b), Some(&a), None, Some(&b)].map(|adapter| Request {
        adapter: adapter.cloned(),
        ..request(1, 4, 3)
    });
    let together = harness.finish(requests.iter().map(|it| harness.submit(it)).collect());
    let segments = vec![a.id(), b.id()];
    assert_eq!(
        harness.runner.script().steps,
        [16, 4, 4].map(|rows| (rows, segments.clone()))
    );
    assert_eq!(together, requests.each_ref().map(|it| harness.run(it)));
    assert!(together[0] != together[1] && together[1] != together[2]);
}

#[test]
fn an_adapter_is_stored_until_its_last_handle_and_request_are_gone() {
    let mut harness = ROOMY.start();
    let stream = harness.submit(&Request {
        adapter: Some(harness.adapter()),
        ..request(1, 4, 3)
    });
    harness.steps(1);
    assert_eq!(harness.stats().adapter_leases, 1);
    assert_eq!(harness.runner.script().stored.len(), 1);
    harness.finish(vec![stream]);
    assert!(harness.runner.script().stored.is_empty());
    harness.assert_idle();
}

#[test]
fn a_request_waits_for_its_adapter_while_other_tenants_run() {
    for (readiness, leases) in [(Readiness::Loading, 1), (Readiness::NoRoom, 0)] {
        let mut harness = ROOMY.start();
        let adapter = harness.adapter();
        (harness.runner.script().readiness).insert(adapter.id(), Ok(readiness));
        let waiting = harness.submit(&Request {
            adapter: Some(adapter),
            share: Share {
                tenant: 7,
                weight: 1,
            },
            ..request(1, 4, 3)
        });
        assert_eq!(harness.run(&request(2, 4, 3)).ids().len(), 3);
        assert_eq!(
            (harness.rows(), harness.stats().adapter_leases),
            (6, leases)
        );
        assert_eq!(harness.runner.script().on_device.len(), leases);
        harness.runner.script().readiness.clear();
        assert_eq!(harness.finish(vec![waiting])[0].ids().len(), 3);
    }
}

#[test]
fn drafts_save_steps_and_change_no_reply() {
    let mut harness = Setup {
        speculate: true,
        ..ROOMY
    }
    .start();
    let request = request(1, 10, 200);
    assert_eq!(harness.run(&request), ROOMY.expected(&request));
    let Stats {
        drafted_tokens,
        accepted_tokens,
        ..
    } = harness.stats();
    assert!((20..drafted_tokens).contains(&accepted_tokens));
    assert_eq!(
        harness.runner.script().steps.len(),
        200 - accepted_tokens as usize
    );
    harness.assert_idle();
}

#[test]
fn a_grammar_masks_each_token_and_its_failure_ends_the_request() {
    let reply = ROOMY.expected(&Request {
        grammar: Some(Box::new(NoRepeats::within(19))),
        ..request(1, 4, 100)
    });
    assert!(reply.ids().windows(2).all(|pair| pair[0] != pair[1]));
    let failure = TokenEvent::Unsampleable(SampleError::Grammar("too long".into()));
    assert_eq!(reply.events[20..], [failure]);
}
