//! Takes a request's cost from its tenant's limits, and gives it back if the request never starts.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use loraloom_engine::Share;

use super::account::{Account, ModelUsage};
use super::limiter::Cost;
use super::series::ModelLabel;
use super::{LimitError, Metering, RequestRecord, Reservation, lock};
use crate::stores::registry::{Limits, Tenant};

/// What a request needs, once its prompts have been tokenised.
pub(crate) struct Demand {
    pub(crate) prompt_lengths: Vec<usize>,
    /// Choices for each prompt.
    pub(crate) samples: usize,
    /// What the request holds until its first token is read.
    pub(crate) memory_bytes: usize,
}

/// Where one request is counted: for its tenant, its model and its line in the log.
pub(in crate::services) struct Meter {
    pub(super) account: Arc<Account>,
    pub(super) usage: Arc<ModelUsage>,
    pub(super) limits: Limits,
    pub(in crate::services) record: Arc<RequestRecord>,
}

impl Metering {
    pub(in crate::services) fn meter(
        &self,
        record: &Arc<RequestRecord>,
        tenant: &Tenant,
        base_model: &str,
        adapter: Option<&str>,
    ) -> Meter {
        let account = self.account(tenant);
        let model = ModelLabel {
            base: base_model.into(),
            adapter: adapter.unwrap_or_default().into(),
        };
        let usage = account.usage_of(model, &self.series);
        record.set_model(base_model, adapter);
        Meter {
            account,
            usage,
            limits: tenant.limits,
            record: record.clone(),
        }
    }
}

impl Meter {
    /// Charges what is known before the prompts are tokenised.
    pub(in crate::services) fn charge(self, choices: usize) -> Result<Charge, LimitError> {
        let mut charge = Charge {
            meter: self,
            cost: Cost::default(),
            is_spent: false.into(),
        };
        charge.replace(Cost {
            choices: choices as u64,
            tokens: 0,
        })?;
        Ok(charge)
    }

    pub(in crate::services) fn share(&self) -> Share {
        Share {
            tenant: self.account.engine_id,
            weight: self.limits.weight.unwrap_or(1),
        }
    }

    /// For an adapter that was read into memory for this request.
    pub(in crate::services) fn count_load(&self) {
        self.usage.series.loads.inc();
    }
}

/// What a request has taken from its tenant's limits. Dropping it before all of the request's
/// choices have started refunds it, so a request that is refused for any reason costs nothing.
pub(in crate::services) struct Charge {
    pub(in crate::services) meter: Meter,
    pub(super) cost: Cost,
    pub(super) is_spent: AtomicBool,
}

impl Charge {
    /// Raises the charge to all of `demand`, and reserves its memory.
    pub(in crate::services) fn charge_prompts(
        &mut self,
        demand: &Demand,
    ) -> Result<Arc<Reservation>, LimitError> {
        self.replace(Cost {
            choices: (demand.prompt_lengths.len() * demand.samples) as u64,
            tokens: (demand.prompt_lengths.iter().sum::<usize>() * demand.samples) as u64,
        })?;
        Reservation::new(self.meter.account.clone(), demand.memory_bytes)
    }

    /// Under one lock, so that no other request can take what this one holds.
    fn replace(&mut self, cost: Cost) -> Result<(), LimitError> {
        let meter = &self.meter;
        let mut limiter = lock(&meter.account.limiter);
        limiter.refund(std::mem::take(&mut self.cost));
        let admitted = limiter.admit(meter.limits, cost, Instant::now());
        meter.record.state().rate_limits = limiter.rate_limits();
        match &admitted {
            Ok(()) => self.cost = cost,
            Err(LimitError::Reached { limit, .. } | LimitError::LargerThanLimit { limit, .. }) => {
                meter.usage.series.refused[*limit as usize].inc();
            }
            Err(_) => {}
        }
        admitted
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if !*self.is_spent.get_mut() {
            let mut limiter = lock(&self.meter.account.limiter);
            limiter.refund(self.cost);
            self.meter.record.state().rate_limits = limiter.rate_limits();
        }
    }
}
