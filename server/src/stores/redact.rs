//! Takes the secrets out of URLs that are about to be shown: user names, passwords and queries.
//!
//! No URL parser is used, since the URLs in errors are often those that do not parse.

use std::borrow::Cow;

const HIDDEN: &str = "***";
/// What a sentence may put straight after a URL.
const CLOSING: [char; 9] = [')', '`', '\'', '"', ':', ',', ';', '.', '…'];

/// For a value that is meant to be one URL, however it is misspelt.
pub(crate) fn url(text: &str) -> String {
    let (scheme, rest) = match text.split_once("://") {
        Some((scheme, rest)) if !scheme.contains([':', '@', '?']) => (format!("{scheme}://"), rest),
        _ => (String::new(), text),
    };
    let (place, query) = rest.split_at(rest.find(['?', '#']).unwrap_or(rest.len()));
    let authority = place.split('/').next().unwrap_or_default();
    // A password may hold `/`, `?` and `#` unescaped. But hf://OWNER/NAME@REVISION has no user.
    let may_have_user = authority.contains([':', '@']);
    let port = authority
        .rsplit(']')
        .next()
        .and_then(|it| it.split_once(':'));
    let has_odd_port = port.is_some_and(|(_, port)| port.parse::<u16>().is_err());
    let place = match place.rsplit_once('@') {
        _ if may_have_user && query.contains('@') => return format!("{scheme}{HIDDEN}"),
        Some((_, host)) if may_have_user => format!("{HIDDEN}@{host}"),
        None if has_odd_port => return format!("{scheme}{HIDDEN}"),
        _ => place.into(),
    };
    match query.split_at_checked(1) {
        Some((mark, values)) if !values.is_empty() => format!("{scheme}{place}{mark}{HIDDEN}"),
        _ => format!("{scheme}{place}{query}"),
    }
}

/// For a message, in which a URL ends at white space.
pub(crate) fn urls_in(text: &str) -> Cow<'_, str> {
    if !text.contains("://") {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for word in text.split_inclusive(char::is_whitespace) {
        let bare = word.trim_end().trim_end_matches(CLOSING);
        match bare.find("://") {
            Some(start) => {
                shown.extend([&word[..start], &url(&bare[start..]), &word[bare.len()..]])
            }
            None => shown.push_str(word),
        }
    }
    shown.into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_url_keeps_what_helps_to_find_the_fault() {
        for (text, shown) in [
            (
                "at postgres://u:p@db:5432/x.",
                "at postgres://***@db:5432/x.",
            ),
            (
                "(https://cdn/a?Signature=s): reset",
                "(https://cdn/a?***): reset",
            ),
            ("`s3://KEY:a/b+c@bucket/x`", "`s3://***@bucket/x`"),
            ("https://token@hub", "https://***@hub"),
            ("s3://KEY:cut-at-a-comma", "s3://***"),
        ] {
            assert_eq!(urls_in(text), shown);
        }
        for plain in [
            "cannot reach http://[::1]:8080: refused\nCheck --url.",
            "hf://owner/name@v1/out or file:///a@b",
            "it must start with postgres://; is it https://?",
        ] {
            assert_eq!(urls_in(plain), plain);
        }
        assert_eq!(url("user:pass word@host/db"), "***@host/db");
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn no_password_or_query_is_left(odd in "[/?#@:%'`),é1\\[\\]]{0,4}") {
            let secret = format!("XX{odd}XX");
            for text in [
                format!("postgres://user:{secret}@host/db"),
                format!("postgres://user:{secret}@host:1/db?sslpassword={secret}"),
                format!("https://host/keys?a=1&token={secret}"),
            ] {
                prop_assert!(!url(&text).contains('X'), "{}", url(&text));
                let message = format!("cannot use `{text}`: no");
                prop_assert!(!urls_in(&message).contains('X'), "{}", urls_in(&message));
            }
        }
    }
}
