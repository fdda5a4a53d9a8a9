//! `s3://` URLs, and the client for a bucket.

use std::fmt;
use std::str::FromStr;

use object_store::aws::AmazonS3;
use object_store::path::Path;

use super::aws::Settings;

const MAX_URL_BYTES: usize = 1024;

/// A bucket, and a key or a prefix in it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct S3Url {
    pub(crate) bucket: String,
    /// The path's segments. None is empty, `.` or `..`, or holds what a store or a proxy might
    /// decode into those.
    pub(crate) parts: Vec<String>,
}

impl FromStr for S3Url {
    type Err = &'static str;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        let rest = url
            .strip_prefix("s3://")
            .ok_or("it must start with s3://")?;
        let mut parts = rest.strip_suffix('/').unwrap_or(rest).split('/');
        let bucket = parts.next().unwrap_or_default();
        let parts: Vec<_> = parts.map(String::from).collect();
        let is_odd = |c: char| c.is_control() || "\\%?#;".contains(c);
        if url.len() > MAX_URL_BYTES {
            Err("it is too long")
        } else if !crate::stores::names::is_name(bucket) {
            Err("it must name a bucket, as in s3://BUCKET/PATH")
        } else if parts
            .iter()
            .any(|part| matches!(part.trim(), "" | "." | ".."))
        {
            Err("no part of its path may be empty, `.` or `..`")
        } else if rest.contains(is_odd) {
            Err("its path may not hold `\\`, `%`, `?`, `#`, `;` or control characters")
        } else {
            let bucket = bucket.into();
            Ok(Self { bucket, parts })
        }
    }
}

impl fmt::Display for S3Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s3://{}", self.bucket)?;
        self.parts.iter().try_for_each(|part| write!(f, "/{part}"))
    }
}

impl S3Url {
    /// The key of `file` under this prefix; with no `file`, its own.
    pub(crate) fn key(&self, file: &str) -> object_store::Result<Path> {
        Ok(Path::parse(format!("{}/{file}", self.parts.join("/")))?)
    }

    /// A client for the bucket. This sends nothing.
    pub(crate) fn client(&self) -> anyhow::Result<AmazonS3> {
        let builder = Settings::from_environment()?.builder;
        Ok(builder.with_bucket_name(&self.bucket).build()?)
    }
}

/// The client's messages include their causes, except the innermost, such as a certificate that is
/// not trusted.
pub(super) fn with_root_cause(error: object_store::Error) -> anyhow::Error {
    let error = anyhow::Error::new(error);
    let (text, root) = (error.to_string(), error.root_cause().to_string());
    match text.contains(&root) {
        true => anyhow::anyhow!(text),
        false => anyhow::anyhow!("{text}: {root}"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn a_key_is_the_path_as_written(path in r"(/|\.|\.\.|%2e|\\|a|é| |\?|\x00){0,8}") {
            if let Ok(url) = format!("s3://bucket/{path}").parse::<S3Url>() {
                let key = url.key("").unwrap();
                prop_assert_eq!(key.as_ref(), path.strip_suffix('/').unwrap_or(&path));
                prop_assert!(key.parts().all(|part| !matches!(part.as_ref(), "." | "..")));
            }
        }
    }
}
