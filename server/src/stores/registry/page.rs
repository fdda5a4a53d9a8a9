//! Paging by key, which neither skips nor repeats an item when others come and go.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{RegistryError, Result};
use crate::stores::names::parse_version;

const DEFAULT_PAGE_SIZE: i64 = 100;
pub(super) const MAX_PAGE_SIZE: i64 = 1000;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub(crate) struct PageRequest {
    #[param(minimum = 1, maximum = 1000, default = 100, nullable = false)]
    limit: Option<i64>,
    /// The `next` of the page before.
    #[param(nullable = false)]
    after: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Page<T> {
    pub(crate) data: Vec<T>,
    /// The `after` that gives the next page; null on the last.
    pub(crate) next: Option<String>,
}

impl PageRequest {
    pub(crate) fn new(limit: Option<i64>, after: Option<String>) -> Self {
        Self { limit, after }
    }

    pub(super) fn after(&self) -> Result<&str> {
        match self.after.as_deref().unwrap_or_default() {
            // Postgres cannot hold a NUL in text.
            after if after.contains('\0') => Err(RegistryError::BadCursor),
            after => Ok(after),
        }
    }

    /// For lists that are keyed by a number that starts at 1.
    pub(super) fn after_number(&self) -> Result<i64> {
        match self.after()? {
            "" => Ok(0),
            after => parse_version(after).ok_or(RegistryError::BadCursor),
        }
    }

    fn limit(&self) -> i64 {
        self.limit.unwrap_or(DEFAULT_PAGE_SIZE)
    }

    /// The rows to fetch: one more than the page holds, which shows whether another page follows.
    pub(super) fn rows(&self) -> Result<i64> {
        match self.limit() {
            limit @ 1..=MAX_PAGE_SIZE => Ok(limit + 1),
            limit => Err(RegistryError::BadPageSize(limit)),
        }
    }

    pub(super) fn page<T>(&self, mut rows: Vec<T>, key: impl Fn(&T) -> String) -> Page<T> {
        let more = rows.len() as i64 > self.limit();
        rows.truncate(self.limit() as usize);
        Page {
            next: rows.last().filter(|_| more).map(key),
            data: rows,
        }
    }

    /// Fetches until it has a page of the items for which `visible` gives a key. `next` is never
    /// the key of a hidden item.
    pub(crate) async fn filtered<T, F: Future<Output = Result<Page<T>>>>(
        &self,
        fetch: impl Fn(Self) -> F,
        visible: impl Fn(&T) -> Option<&String>,
    ) -> Result<Page<T>> {
        let wanted = self.rows()?;
        let (mut rows, mut after) = (Vec::new(), self.after.clone());
        loop {
            let limit = wanted.clamp(DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE);
            let page = fetch(Self::new(Some(limit), after)).await?;
            rows.extend(page.data.into_iter().filter(|row| visible(row).is_some()));
            after = page.next;
            if after.is_none() || rows.len() as i64 >= wanted {
                return Ok(self.page(rows, |row| visible(row).cloned().unwrap_or_default()));
            }
        }
    }
}
