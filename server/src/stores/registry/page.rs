//! Paging by key, which neither skips nor repeats an item when others come and go.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::api::http::ApiError;

const DEFAULT_LIMIT: i64 = 100;
const MAX_LIMIT: i64 = 1000;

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

    pub(super) fn after(&self) -> Result<&str, ApiError> {
        match self.after.as_deref().unwrap_or_default() {
            // Postgres cannot hold a NUL in text.
            after if after.contains('\0') => Err(Self::bad_cursor()),
            after => Ok(after),
        }
    }

    pub(super) fn bad_cursor() -> ApiError {
        ApiError::bad_request("`after` must be the `next` of an earlier page").param("after")
    }

    fn limit(&self) -> i64 {
        self.limit.unwrap_or(DEFAULT_LIMIT)
    }

    /// One more than the page holds, which shows whether another page follows.
    pub(super) fn rows(&self) -> Result<i64, ApiError> {
        match self.limit() {
            limit @ 1..=MAX_LIMIT => Ok(limit + 1),
            limit => {
                let message = format!("`limit` must be from 1 to {MAX_LIMIT}, but is {limit}");
                Err(ApiError::bad_request(message).param("limit"))
            }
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

    /// This page of the items that `visible` gives a key for. No other item's key is shown as `next`.
    pub(crate) async fn filtered<T, F: Future<Output = Result<Page<T>, ApiError>>>(
        &self,
        fetch: impl Fn(Self) -> F,
        visible: impl Fn(&T) -> Option<&String>,
    ) -> Result<Page<T>, ApiError> {
        let wanted = self.rows()?;
        let (mut rows, mut after) = (Vec::new(), self.after.clone());
        loop {
            let page = fetch(Self::new(
                Some(wanted.clamp(DEFAULT_LIMIT, MAX_LIMIT)),
                after,
            ))
            .await?;
            rows.extend(page.data.into_iter().filter(|row| visible(row).is_some()));
            after = page.next;
            if after.is_none() || rows.len() as i64 >= wanted {
                return Ok(self.page(rows, |row| visible(row).cloned().unwrap_or_default()));
            }
        }
    }
}
