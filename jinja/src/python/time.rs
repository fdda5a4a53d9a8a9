//! `datetime.now().strftime(format)`, as on Linux in the C locale.

use jiff::Zoned;

use crate::error::{Error, Result};

pub(crate) fn strftime_now(format: &str) -> Result<String> {
    let time = &Zoned::now();
    let (mut chars, mut text) = (format.chars().peekable(), String::new());
    while let Some(ch) = chars.next() {
        if ch != '%' {
            text.push(ch);
            continue;
        }
        let flag = String::from_iter(chars.next_if(|flag| "-_0^".contains(*flag)));
        let kind = chars.next();
        let unsupported = || {
            let kind = String::from_iter(kind);
            Error::unsupported(format_args!("the time format `%{flag}{kind}`"))
        };
        // jiff reads these as C does, once the ones that differ are spelled out.
        let directive = match (&*flag, kind) {
            ("", None) => "%%".into(),
            // The time has no zone.
            ("", Some('z' | 'Z')) => continue,
            ("", Some('c')) => "%a %b %e %H:%M:%S %Y".into(),
            ("", Some('x')) => "%m/%d/%y".into(),
            ("", Some('X')) => "%H:%M:%S".into(),
            ("", Some('r')) => "%I:%M:%S %p".into(),
            ("", Some('f')) => format!("{:06}", time.subsec_nanosecond() / 1000),
            ("", Some(kind)) if "%CDFPRTnst".contains(kind) => format!("%{kind}"),
            ("^", Some(kind)) if "aAbBhp".contains(kind) => format!("%^{kind}"),
            (_, Some(kind)) if "aAbBhp".contains(kind) => format!("%{kind}"),
            ("" | "-" | "_" | "0", Some(kind)) if "dGegHIjklmMSuUVwWyY".contains(kind) => {
                format!("%{flag}{kind}")
            }
            _ => return Err(unsupported()),
        };
        text.push_str(&jiff::fmt::strtime::format(&directive, time).map_err(|_| unsupported())?);
    }
    Ok(text)
}
