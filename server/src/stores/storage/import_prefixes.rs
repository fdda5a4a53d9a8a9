//! The `s3://` prefixes under which tenants may import.

use super::{ImportBucket, S3Url};

const TENANT: &str = "{tenant}";

/// A URL in whose path `{tenant}` stands for the importing tenant's name.
pub(crate) struct ImportPrefix(pub(crate) S3Url);

impl ImportPrefix {
    pub(crate) fn has_valid_placeholders(&self) -> bool {
        let is_valid = |part: &String| part == TENANT || !part.contains(['{', '}']);
        self.0.parts.iter().all(is_valid)
    }

    pub(crate) fn is_per_tenant(&self) -> bool {
        self.0.parts.iter().any(|part| part == TENANT)
    }

    /// Whether one of the two lies under the other, for any names of tenants.
    pub(crate) fn may_overlap(&self, other: &S3Url) -> bool {
        let mut pairs = self.0.parts.iter().zip(&other.parts);
        self.0.bucket == other.bucket && pairs.all(|(a, b)| a == b || a == TENANT || b == TENANT)
    }
}

/// Each prefix, with a client for its bucket.
pub(crate) struct ImportPrefixes(Vec<(S3Url, ImportBucket)>);

impl ImportPrefixes {
    pub(crate) fn open(prefixes: Vec<ImportPrefix>) -> anyhow::Result<Self> {
        let open = |ImportPrefix(url)| ImportBucket::new(&url).map(|client| (url, client));
        let opened = prefixes.into_iter().map(open);
        Ok(Self(opened.collect::<anyhow::Result<_>>()?))
    }

    /// The client through which `tenant` may read `url`, if it may.
    pub(crate) fn client(&self, tenant: &str, url: &S3Url) -> Option<&ImportBucket> {
        let covers = |prefix: &S3Url| {
            let mut pairs = prefix.parts.iter().zip(&url.parts);
            prefix.bucket == url.bucket
                && prefix.parts.len() <= url.parts.len()
                && pairs.all(|(ours, part)| part == if ours == TENANT { tenant } else { ours })
        };
        let found = self.0.iter().find(|(prefix, _)| covers(prefix));
        found.map(|(_, client)| client)
    }

    /// Whether every tenant may read `url`, whatever its name.
    pub(crate) fn is_common(&self, url: &S3Url) -> bool {
        // No part of a path is empty, so this name matches no prefix with a placeholder.
        self.client("", url).is_some()
    }

    /// The prefixes, with `tenant` filled in.
    pub(crate) fn list(&self, tenant: &str) -> Vec<String> {
        let show = |(prefix, _): &(S3Url, _)| format!("{prefix}/").replace(TENANT, tenant);
        self.0.iter().map(show).collect()
    }
}
