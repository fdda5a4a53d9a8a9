//! Which requests a failure takes with it.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use super::*;
use crate::SubmitError;

pub(super) fn transient() -> KernelError {
    KernelError::Transient("busy".into())
}

pub(super) fn fail_next(harness: &Harness, times: usize, cause: &KernelError) {
    let faults = (0..times).map(|_| Fault::Error(cause.clone()));
    harness.runner.script().faults.extend(faults);
}

pub(super) fn failed(cause: KernelError) -> TokenEvent {
    TokenEvent::Failed(EngineFailure::Device(cause))
}

#[test]
fn a_step_that_fails_twice_is_run_again_and_nobody_notices() {
    let (mut harness, request) = (ROOMY.start(), request(1, 20, 5));
    let choices = harness.submit_choices(&request, 2);
    harness.steps(1);
    fail_next(&harness, 2, &transient());
    let mut undisturbed = ROOMY.start();
    let expected = undisturbed.finish(undisturbed.submit_choices(&request, 2));
    assert_eq!(harness.finish(choices), expected);
}

#[test]
fn a_step_that_keeps_failing_takes_only_its_own_requests() {
    let mut harness = Setup {
        max_num_seqs: 1,
        specs: MIXED,
        ..ROOMY
    }
    .start();
    let streams = [1, 2].map(|seed| harness.submit(&request(seed, 4, 5)));
    fail_next(&harness, 3, &transient());
    let replies = harness.finish(streams.into());
    assert_eq!(replies[0].events, [failed(transient())]);
    assert_eq!(replies[1].ids().len(), 5);
    harness.assert_idle();
}

#[test]
fn a_failure_is_logged_in_the_span_that_its_request_was_submitted_in() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let log = tracing_subscriber::fmt().with_ansi(false);
    // With only one subscriber in the process, tracing would let another test's thread, which has
    // none, disable an event for all.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let _log = tracing::subscriber::set_default(log.with_writer(file.reopen().unwrap()).finish());
    let mut harness = ROOMY.start();
    let submit = |id| {
        let span = tracing::error_span!("request", id);
        span.in_scope(|| harness.submit(&request(1, 4, 5)))
    };
    let streams = [7, 8].map(submit);
    fail_next(&harness, 3, &transient());
    harness.finish(streams.into());
    let log = std::fs::read_to_string(file.path()).unwrap();
    for id in [7, 8] {
        let line = format!("ERROR request{{id={id}}}: ");
        assert_eq!(log.matches(&line).count(), 1, "{log}");
    }
}

#[test]
fn an_adapter_that_cannot_be_copied_fails_only_its_request() {
    let mut harness = ROOMY.start();
    let adapter = harness.adapter();
    (harness.runner.script().readiness).insert(adapter.id(), Err(transient()));
    let requests = [Some(adapter), None].map(|adapter| Request {
        adapter,
        ..request(1, 4, 5)
    });
    let replies = harness.finish(requests.iter().map(|it| harness.submit(it)).collect());
    assert_eq!(replies[0].events, [failed(transient())]);
    assert_eq!(replies[1].ids().len(), 5);
    harness.assert_idle();
}

#[test]
fn an_overflow_fails_only_its_request_and_leaves_nothing_in_the_prefix_cache() {
    let mut harness = Setup {
        specs: MIXED,
        prefix_caching: true,
        ..ROOMY
    }
    .start();
    let mut overflowing = request(1, 100, 5);
    overflowing.prompt[70] = OVERFLOWS;
    let streams = [overflowing, request(2, 4, 5)].map(|it| harness.submit(&it));
    let replies = harness.finish(streams.into());
    assert_eq!(
        replies[0].events,
        [TokenEvent::Unsampleable(SampleError::NoToken)]
    );
    assert_eq!(
        (replies[1].ids().len(), harness.stats().cached_kv_pages),
        (5, 0)
    );
    harness.assert_idle();
}

#[test]
fn a_lost_device_or_a_panic_fails_every_request_and_stops_the_engine() {
    let lost = KernelError::Device("gone".into());
    let refused = KernelError::Unsupported("no".into());
    for (faults, failure) in [
        (
            vec![Fault::Error(lost.clone())],
            EngineFailure::Device(lost),
        ),
        // The second fault meets the step that checks the device.
        (
            vec![Fault::Error(refused.clone()), Fault::Error(refused.clone())],
            EngineFailure::Device(refused),
        ),
        (vec![Fault::Panic], EngineFailure::Panic),
    ] {
        let harness = Setup {
            max_num_seqs: 1,
            ..ROOMY
        }
        .start();
        let streams = [1, 2].map(|seed| harness.submit(&request(seed, 4, 5)));
        harness.runner.script().faults.extend(faults);
        let Harness { worker, queue, .. } = harness;
        let announced =
            || pin!(queue.status.stopped()).poll(&mut Context::from_waker(Waker::noop()));
        assert_eq!(announced(), Poll::Pending);
        let thread = std::thread::spawn(|| worker.run());
        for mut stream in streams {
            assert_eq!(
                stream.blocking_next(),
                Some(TokenEvent::Failed(failure.clone()))
            );
            assert_eq!(stream.blocking_next(), None);
        }
        assert_eq!(announced(), Poll::Ready(&failure));
        assert!(matches!(
            queue.submit(request(1, 4, 5), 1),
            Err(SubmitError::Stopped)
        ));
        drop(queue);
        thread.join().unwrap();
    }
}
