//! Extractors whose refusals name the field.

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::ApiError;
use super::json_size::count_values;
use crate::services::metering::{make_room_for_body, make_room_for_values, off_thread};

pub(crate) const MAX_JSON_BYTES: usize = 16 << 20;
/// Parsing more would hold up the streams that share the runtime's thread.
const PARSED_IN_PLACE_BYTES: usize = 64 << 10;

/// A request body that is a JSON object.
pub(crate) struct Json<T>(pub(crate) T);

impl<S: Send + Sync, T: DeserializeOwned + Send + 'static> FromRequest<S> for Json<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        if !is_json(request.headers()) {
            return Err(ApiError::bad_request(
                "send the body as JSON, with the header `Content-Type: application/json`",
            ));
        }
        let bytes = stated_length(request.headers()).unwrap_or(MAX_JSON_BYTES);
        if bytes > PARSED_IN_PLACE_BYTES {
            make_room_for_body(bytes.min(MAX_JSON_BYTES)).await;
        }
        let body = Bytes::from_request(request, state).await;
        let body = body.map_err(|refusal| match refusal.status() {
            StatusCode::PAYLOAD_TOO_LARGE => ApiError::too_large(format!(
                "a JSON body may hold at most {} MiB",
                MAX_JSON_BYTES >> 20
            )),
            _ => ApiError::bad_request(refusal.body_text()),
        })?;
        let counted = body.clone();
        let values = by_size(body.len(), move || count_values(&counted)).await??;
        make_room_for_values(values).await;
        by_size(body.len(), move || {
            parse_counted("the body", &body).map(Self)
        })
        .await?
    }
}

async fn by_size<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, ApiError> {
    match bytes <= PARSED_IN_PLACE_BYTES {
        true => Ok(work()),
        false => Ok(off_thread(work).await?),
    }
}

fn stated_length(headers: &HeaderMap) -> Option<usize> {
    headers
        .get(header::CONTENT_LENGTH)?
        .to_str()
        .ok()?
        .parse()
        .ok()
}

fn is_json(headers: &HeaderMap) -> bool {
    let value = headers.get(header::CONTENT_TYPE);
    let value = value.and_then(|value| value.to_str().ok());
    let media_type = value.and_then(|value| value.split(';').next());
    media_type.is_some_and(|name| name.trim().eq_ignore_ascii_case("application/json"))
}

/// Parses a JSON object. Errors call it `what`.
pub(crate) fn parse_json<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T, ApiError> {
    count_values(bytes)?;
    parse_counted(what, bytes)
}

fn parse_counted<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T, ApiError> {
    let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
    // serde would fill a struct from a list, by position.
    if !bytes.trim_ascii_start().starts_with(b"{") {
        return Err(ApiError::bad_request(format!(
            "{what} must be a JSON object"
        )));
    }
    let malformed = |cause| ApiError::bad_request(format!("{what} is not valid JSON: {cause}"));
    let mut parser = serde_json::Deserializer::from_slice(bytes);
    let value = serde_path_to_error::deserialize(&mut parser).map_err(|error| {
        if error.inner().is_data() {
            wrong_field(&error)
        } else {
            malformed(error.to_string())
        }
    })?;
    parser.end().map_err(|cause| malformed(cause.to_string()))?;
    Ok(value)
}

pub(crate) fn from_json<T: DeserializeOwned>(value: Value) -> Result<T, ApiError> {
    serde_path_to_error::deserialize(value).map_err(|error| wrong_field(&error))
}

fn wrong_field(error: &serde_path_to_error::Error<serde_json::Error>) -> ApiError {
    let cause = error.inner().to_string();
    // Its other messages list the fields or values to choose from, and are kept whole.
    let cause = if cause.starts_with("invalid") {
        loraloom_engine::type_fault(cause)
    } else {
        cause
    };
    if error.path().iter().next().is_some() {
        let field = error.path().to_string();
        return ApiError::bad_request(format!("`{field}`: {cause}")).param(field);
    }
    // A missing field has no path; serde names it in the message alone.
    let missing = cause.strip_prefix("missing field `");
    match missing.and_then(|rest| rest.split('`').next()) {
        Some(field) => ApiError::bad_request(format!("`{field}` is required")).param(field),
        None => ApiError::bad_request(&cause),
    }
}

pub(crate) struct Path<T>(pub(crate) T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        match axum::extract::Path::from_request_parts(parts, state).await {
            Ok(path) => Ok(Self(path.0)),
            Err(refusal) => Err(ApiError::new(refusal.status(), refusal.body_text())),
        }
    }
}

pub(crate) struct Query<T>(pub(crate) T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        match axum::extract::Query::try_from_uri(&parts.uri) {
            Ok(query) => Ok(Self(query.0)),
            Err(refusal) => Err(ApiError::bad_request(refusal.body_text())),
        }
    }
}

#[cfg(test)]
mod tests {
    use loraloom_chat::Profile;
    use proptest::prelude::*;

    use super::*;

    const PIECES: &str = r#"\{?(\{|\}|\[|\]|,|:| |null|1e999|-1|"é"|"\\ud800"|"stop":|"defaults":\{"top_p":){0,8}\}?"#;

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn a_body_means_what_serde_says_or_is_a_400(text in PIECES, marked: bool) {
            let expected = serde_json::from_str::<Profile>(&text).ok();
            let expected = expected.filter(|_| text.trim_start().starts_with('{'));
            let mark = if marked { "\u{feff}" } else { "" };
            let parsed = parse_json::<Profile>("the body", format!("{mark}{text}").as_bytes());
            if let Err(refusal) = &parsed {
                prop_assert_eq!(&refusal.body()["error"]["code"], 400);
            }
            prop_assert_eq!(parsed.ok(), expected);
        }
    }

    #[test]
    fn a_wrong_type_is_put_into_words() {
        let body = br#"{"defaults": {"max_tokens": 1.5}}"#;
        let refusal = parse_json::<Profile>("the body", body).unwrap_err();
        assert!(
            refusal.to_string().contains("expected a whole number"),
            "{refusal}"
        );
    }

    #[test]
    fn deep_nesting_is_refused() {
        let deep = format!(r#"{{"a": {}"#, "[".repeat(100_000));
        let refusal = parse_json::<Value>("the body", deep.as_bytes()).unwrap_err();
        assert!(refusal.to_string().contains("recursion limit"), "{refusal}");
    }
}
