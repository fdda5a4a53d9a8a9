//! Formats and patterns, as regular expressions that llguidance can compile.

/// What to do with a `format`.
pub(super) enum Format {
    /// llguidance knows it, or one that allows less, by this name.
    Known(&'static str),
    /// Its texts match this whole.
    Regex(String),
    /// It names a string's use, and allows any.
    Free,
}

/// From the year 1000 on, and with 29 February in leap years alone.
const DATE: &str = concat!(
    r"([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)",
    r"|([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)-02-29)"
);
/// With no leap second, which validators take only at the end of certain days.
const TIME: &str = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)";
const BYTE: &str = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)";
const HEX: &str = "[0-9a-fA-F]";

/// Those of JSON Schema, OpenAPI and Pydantic.
pub(super) fn format(name: &str) -> Option<Format> {
    let uuid = |version: &str, variant: &str| {
        format!("{HEX}{{8}}-{HEX}{{4}}-{version}{HEX}{{3}}-{variant}{HEX}{{3}}-{HEX}{{12}}")
    };
    let base64 = |last: &str| {
        let digit = format!("[A-Za-z0-9{last}]");
        format!("({digit}{{4}})*({digit}[AQgw]==|{digit}{{2}}[AEIMQUYcgkosw048]=)?")
    };
    let ipv4 = format!(r"{BYTE}(\.{BYTE}){{3}}");
    let ipv6 = format!("{HEX}{{1,4}}(:{HEX}{{1,4}}){{7}}");
    let ipv4_interface = format!(r"{ipv4}/(3[0-2]|[12]?\d)");
    let ipv6_interface = format!(r"{ipv6}/(12[0-8]|1[01]\d|[1-9]?\d)");
    // A network's host bits are zero. These are the masks that end between two parts of an address.
    let ipv4_network = format!(r"{BYTE}\.(0\.0\.0/8|{BYTE}\.(0\.0/16|{BYTE}\.(0/24|{BYTE}/32)))");
    let ipv6_network = (1..8).map(|parts| format!("({HEX}{{1,4}}:){{{parts}}}:/{}", 16 * parts));
    let ipv6_network = ipv6_network.collect::<Vec<_>>().join("|");
    Some(Format::Regex(match name {
        "duration" => return Some(Format::Known("duration")),
        "email" | "idn-email" | "name-email" => return Some(Format::Known("email")),
        "hostname" | "idn-hostname" => return Some(Format::Known("hostname")),
        "ipv6" => return Some(Format::Known("ipv6")),
        "uri" | "iri" | "uri-reference" | "iri-reference" | "multi-host-uri" => {
            return Some(Format::Known("uri"));
        }
        "path" | "file-path" | "directory-path" | "binary" | "password" => {
            return Some(Format::Free);
        }
        "date" => DATE.into(),
        "time" => TIME.into(),
        "date-time" => format!("{DATE}T{TIME}"),
        "uuid" => uuid(HEX, HEX),
        "uuid1" | "uuid3" | "uuid4" | "uuid5" | "uuid6" | "uuid7" | "uuid8" => {
            uuid(&name[4..], "[89abAB]")
        }
        "base64" | "byte" => base64("+/"),
        "base64url" => base64("_-"),
        "ipv4" => ipv4,
        "ipvanyaddress" => format!("{ipv4}|{ipv6}"),
        "ipv4interface" => ipv4_interface,
        "ipv6interface" => ipv6_interface,
        "ipvanyinterface" => format!("{ipv4_interface}|{ipv6_interface}"),
        "ipv4network" => ipv4_network,
        "ipv6network" => ipv6_network,
        "ipvanynetwork" => format!("{ipv4_network}|{ipv6_network}"),
        "fraction" => r"-?\d+(/[1-9]\d*)?".into(),
        "color" => format!("#{HEX}{{6}}"),
        "json-pointer" => "(/([^/~]|~[01])*)*".into(),
        // What every dialect reads alike: alternatives of repeated letters and classes.
        "regex" => {
            let atom = r"[\w ,:;@=/.-]|\\[dswDSW.+*?()]|\[\^?(a-z|A-Z|0-9|[\w .@])+\]";
            let sequence = format!(r"\^?(({atom})([*+?]|\{{\d\}})?)*\$?");
            format!(r"{sequence}(\|{sequence})*")
        }
        _ => return None,
    }))
}

/// Look-aheads that Zod and Pydantic write, each with a pattern that only texts which pass it
/// match.
const NEGATIVE_LOOK_AHEADS: [(&str, &str); 3] = [
    (r"(?!\.)", "^[^.]"),
    (r"(?!.*\.\.)", r"^\.?([^.]+\.)*[^.]*$"),
    (r"(?!^[-+.]*$)", "[^-+.]"),
];

/// Zod's. Every text of the format `duration` matches it.
pub(super) const DURATION: &str = r"^P(?:(\d+W)|(?!.*W)(?=\d|T\d)(\d+Y)?(\d+M)?(\d+D)?(T(?=\d)(\d+H)?(\d+M)?(\d+([.,]\d+)?S)?)?)$";

/// Pydantic's for a `Decimal` begins so.
pub(super) const DECIMAL_START: &str = r"^(?!^[-+.]*$)";

/// Patterns that a text must all match. A look-ahead at the start is a pattern of its own.
pub(super) fn without_look_aheads(pattern: &str) -> Vec<String> {
    let (mut rest, mut patterns) = (pattern.strip_prefix('^').unwrap_or(pattern), Vec::new());
    while let Some((group, after)) = first_group(rest) {
        let known = NEGATIVE_LOOK_AHEADS.iter().find(|(text, _)| *text == group);
        patterns.push(match (known, group.strip_prefix("(?=")) {
            (Some((_, same)), _) => (*same).to_owned(),
            (_, Some(inside)) => format!("^(?:{inside}"),
            _ => break,
        });
        rest = after;
    }
    patterns.push(match patterns.is_empty() {
        true => pattern.into(),
        false => format!("^(?:{rest})"),
    });
    patterns
}

/// The group that `pattern` starts with, and the rest.
fn first_group(pattern: &str) -> Option<(&str, &str)> {
    let (mut depth, mut in_class) = (1, false);
    let mut chars = pattern.strip_prefix('(')?.char_indices();
    while let Some((at, ch)) = chars.next() {
        match ch {
            '\\' => _ = chars.next(),
            '[' | ']' => in_class = ch == '[',
            '(' if !in_class => depth += 1,
            ')' if !in_class && depth == 1 => return Some(pattern.split_at(at + 2)),
            ')' if !in_class => depth -= 1,
            _ => {}
        }
    }
    None
}
