//! Reads single fields of config.json, with errors that name them.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::ConfigError;

pub(super) type Result<T> = std::result::Result<T, ConfigError>;

/// config.json, or an object within it.
#[derive(Debug, Clone, Default)]
pub(super) struct Fields(pub(super) Map<String, Value>);

impl Fields {
    /// A copy that has the fields of the object `defaults` wherever they are absent.
    pub(super) fn or(&self, defaults: Value) -> Self {
        let Value::Object(mut fields) = defaults else {
            unreachable!("defaults are an object");
        };
        fields.extend(self.0.clone());
        Self(fields)
    }

    /// `None` for a field that is absent or null.
    pub(super) fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.nullable(name, None)
    }

    /// For a field in which null means "off", and absence means `default`.
    pub(super) fn nullable<T: DeserializeOwned>(
        &self,
        name: &str,
        default: Option<T>,
    ) -> Result<Option<T>> {
        self.0.get(name).map_or(Ok(default), |value| {
            serde::Deserialize::deserialize(value).map_err(|cause| ConfigError::WrongType {
                field: name.into(),
                cause,
            })
        })
    }

    pub(super) fn require<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        self.get(name)?
            .ok_or_else(|| ConfigError::Missing { field: name.into() })
    }

    pub(super) fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.get(name)?.unwrap_or(false))
    }

    /// A count, bounded so that products of a few of them cannot overflow.
    pub(super) fn size(&self, name: &str, default: Option<usize>) -> Result<usize> {
        let size = match default {
            Some(default) => self.get(name)?.unwrap_or(default),
            None => self.require(name)?,
        };
        ensure((1..=1 << 24).contains(&size), || {
            format!("`{name}` cannot be {size}")
        })?;
        Ok(size)
    }

    /// A count that goes by two names, of which the first has priority.
    pub(super) fn size_of_any(&self, [first, second]: [&str; 2]) -> Result<usize> {
        self.optional_size(first)?
            .map_or_else(|| self.size(second, None), Ok)
    }

    /// `None` for a count that is absent or null.
    pub(super) fn optional_size(&self, name: &str) -> Result<Option<usize>> {
        let size = self.get::<usize>(name)?.map(|_| self.size(name, None));
        size.transpose()
    }

    /// A small count, which may be 0.
    pub(super) fn count(&self, name: &str, default: usize) -> Result<usize> {
        let count = self.get(name)?.unwrap_or(default);
        ensure(count <= 1024, || format!("`{name}` cannot be {count}"))?;
        Ok(count)
    }

    /// A number above 0.
    pub(super) fn factor(&self, name: &str, default: f32) -> Result<f32> {
        let factor = self.get(name)?.unwrap_or(default);
        ensure(factor > 0.0 && factor.is_finite(), || {
            format!("`{name}` must be above 0")
        })?;
        Ok(factor)
    }

    pub(super) fn softcap(&self, name: &str, default: Option<f32>) -> Result<Option<f32>> {
        let cap = self.nullable(name, default)?;
        ensure(cap.is_none_or(|cap| cap > 0.0 && cap.is_finite()), || {
            format!("`{name}` must be above 0; use null for none")
        })?;
        Ok(cap)
    }

    /// `None` for a field that is absent, null or `{}`.
    pub(super) fn object(&self, name: &str) -> Result<Option<Self>> {
        Ok(self
            .get::<Map<String, Value>>(name)?
            .filter(|map| !map.is_empty())
            .map(Self))
    }

    /// Takes `other`'s field `from` as `name`, unless `name` is set already.
    pub(super) fn inherit(&mut self, name: &str, other: &Self, from: &str) {
        if let (None | Some(Value::Null), Some(value)) = (self.0.get(name), other.0.get(from)) {
            self.0.insert(name.into(), value.clone());
        }
    }
}

pub(super) fn ensure(holds: bool, cause: impl FnOnce() -> String) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(ConfigError::Invalid(cause()))
    }
}
