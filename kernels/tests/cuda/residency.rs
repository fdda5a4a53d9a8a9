//! Adapters coming onto the device and leaving it.

use std::sync::Arc;

use loraloom_kernels::{Backend, Cuda, Reference};

use super::decoder::{Decoder, HEADS, lease, load};
use super::{assert_close, open_f16};

/// Five adapters of one size, with room on the device for `room` of them.
fn adapters(cuda: &Cuda, room: usize) -> [Arc<<Cuda as Backend>::Adapter>; 5] {
    let adapters = [0, 1, 2, 3, 4].map(|seed| load(cuda, &HEADS.adapter(seed, 8)));
    cuda.reserve_adapter_memory(room * cuda.adapter_bytes(&adapters[0]))
        .unwrap();
    adapters
}

fn reference_lease(seed: usize) -> <Reference as Backend>::Lease {
    Arc::new(HEADS.adapter(seed as u64, 8))
}

#[test]
#[ignore = "needs a GPU"]
fn a_lease_waits_for_room_and_never_evicts_a_leased_adapter() {
    let cuda = open_f16();
    let adapters = adapters(&cuda, 2);
    let (kept, ending) = (lease(&cuda, &adapters[0]), lease(&cuda, &adapters[1]));
    let clone = ending.clone();
    drop(ending);
    assert!(cuda.lease(&adapters[2]).unwrap().is_none());
    assert!(cuda.lease(&adapters[1]).unwrap().is_some());
    drop(clone);

    let (mut decoder, mut reference) =
        (Decoder::new(&cuda, HEADS), Decoder::new(&Reference, HEADS));
    for index in [2, 3, 1, 2, 4] {
        let (passing, expected) = (
            lease(&cuda, &adapters[index]),
            [0, index].map(reference_lease),
        );
        assert_close(
            &decoder.step(&[(0, 1, Some(&kept)), (1, 1, Some(&passing))]),
            &reference.step(&[(0, 1, Some(&expected[0])), (1, 1, Some(&expected[1]))]),
            &format!("adapter {index}"),
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_least_recently_used_adapter_is_the_one_evicted() {
    let cuda = open_f16();
    let adapters = adapters(&cuda, 3);
    let was_resident = |index: usize| {
        let was_held = cuda.holds(&adapters[index]);
        lease(&cuda, &adapters[index]);
        was_held
    };
    let oldest = lease(&cuda, &adapters[0]);
    assert_eq!([1, 2].map(was_resident), [false; 2]);
    // Running counts as a use, so adapter 1 is now the stalest.
    Decoder::new(&cuda, HEADS).step(&[(0, 2, Some(&oldest))]);
    drop(oldest);
    assert_eq!(
        [3, 2, 0, 1, 2, 0, 3].map(was_resident),
        [false, true, true, false, true, true, false]
    );
}

#[test]
#[ignore = "needs a GPU"]
fn a_copy_does_not_overwrite_the_adapter_of_a_queued_step() {
    let cuda = open_f16();
    let adapters = adapters(&cuda, 1);
    let (mut decoder, mut reference) =
        (Decoder::new(&cuda, HEADS), Decoder::new(&Reference, HEADS));
    for index in 0..4 {
        let batch = decoder.batch(&[(0, 1, Some(&lease(&cuda, &adapters[index])))]);
        decoder.queue(&batch);
        drop(batch);
        let next = lease(&cuda, &adapters[index + 1]);
        while !cuda.is_ready(&next).unwrap() {
            std::thread::yield_now();
        }
        let expected = reference.step(&[(0, 1, Some(&reference_lease(index)))]);
        assert_close(&decoder.logits(1), &expected, &format!("adapter {index}"));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn decoding_goes_on_while_a_large_adapter_is_copied() {
    let cuda = open_f16();
    // The unused linear layers take it more than once round the staging ring.
    let mut weights = HEADS.adapter(7, 512);
    let heavy = weights.linears[0].clone();
    weights.linears.push(Default::default());
    weights.linears.resize(40, heavy);
    let (small, large) = (
        lease(&cuda, &load(&cuda, &HEADS.adapter(0, 8))),
        load(&cuda, &weights),
    );
    let (mut decoder, mut reference) =
        (Decoder::new(&cuda, HEADS), Decoder::new(&Reference, HEADS));
    let expected = [reference_lease(0), Arc::new(weights)];
    assert!(cuda.adapter_bytes(&large) > 10 << 20);

    let arriving = lease(&cuda, &large);
    drop(large);
    for step in 0..6 {
        // It joins without anyone asking whether it is ready.
        let count = if step < 3 { 1 } else { 2 };
        assert_close(
            &decoder.step(&[(0, 1, Some(&small)), (1, 1, Some(&arriving))][..count]),
            &reference.step(&[(0, 1, Some(&expected[0])), (1, 1, Some(&expected[1]))][..count]),
            &format!("step {step}"),
        );
    }
    assert!(cuda.is_ready(&arriving).unwrap());
}

#[test]
#[ignore = "needs a GPU"]
fn an_adapter_that_can_never_fit_is_an_error() {
    let cuda = open_f16();
    let adapter = load(&cuda, &HEADS.adapter(0, 8));
    let bytes = cuda.adapter_bytes(&adapter);
    cuda.reserve_adapter_memory(bytes - 1).unwrap();
    let error = cuda.lease(&adapter).err().unwrap().to_string();
    assert!(
        error.contains(&format!(
            "takes {bytes} bytes on the GPU, but only {}",
            bytes - 1
        )),
        "{error}"
    );
}
