//! The bounded queue through which other threads hand requests to the engine thread.

use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

use super::{Inbox, Job, QueueSlot, Status};
use crate::{Adapter, Request, SubmitError, TokenStream};

#[derive(Clone)]
pub(crate) struct Queue {
    requests: Sender<Vec<Job>>,
    pub(crate) status: Arc<Status>,
    /// The most choices that run and wait at once.
    pub(crate) capacity: usize,
    /// The base model's. An adapter may have more tokens.
    vocab_size: usize,
    max_model_len: usize,
}

pub(crate) fn channel(capacity: usize, vocab_size: usize, max_model_len: usize) -> (Queue, Inbox) {
    let ((sender, requests), status) = (mpsc::channel(), Arc::<Status>::default());
    let queue = Queue {
        requests: sender,
        status: Arc::clone(&status),
        capacity,
        vocab_size,
        max_model_len,
    };
    (queue, Inbox { requests, status })
}

impl Queue {
    pub(crate) fn reserve_slot(&self, tenant: u64) -> Result<QueueSlot, SubmitError> {
        if self.status.has_stopped() {
            return Err(SubmitError::Stopped);
        }
        let limit = self.capacity;
        (self.status.take_slot(tenant, limit)).ok_or(SubmitError::QueueFull { limit })
    }

    /// Queues every choice, or none.
    pub(crate) fn submit(
        &self,
        request: Request,
        choices: usize,
    ) -> Result<Vec<TokenStream>, SubmitError> {
        let vocab_size = (request.adapter.as_ref()).map_or(self.vocab_size, Adapter::vocab_size);
        request.validate(vocab_size, self.max_model_len)?;
        let jobs = (0..)
            .zip(std::iter::repeat_n(request, choices))
            .map(|(index, mut choice)| {
                let slot = self.reserve_slot(choice.share.tenant)?;
                choice.sampling.seed = choice.sampling.seed.map(|seed| seed.wrapping_add(index));
                Ok(Job::new(choice, vocab_size, self.max_model_len, slot))
            });
        let (jobs, streams) = jobs.collect::<Result<_, SubmitError>>()?;
        self.requests.send(jobs).map_err(|_| SubmitError::Stopped)?;
        Ok(streams)
    }
}
