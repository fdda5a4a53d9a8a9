//! What errors say.

use loraloom_jinja::Template;

use crate::render;

#[test]
fn an_error_names_its_cause_and_line() {
    for (template, expected) in [
        (
            "\n{{ 'a' + messages[0].contnet }}",
            "'dict object' has no attribute 'contnet' (line 2)",
        ),
        (
            "{{ messages.append(1) }}",
            "access to attribute 'append' of 'list' object is unsafe (line 1)",
        ),
        (
            "\n\n{{ 1 | nope }}",
            "there is no filter named `nope` (line 3)",
        ),
        (
            "{{ 'a' | indent(size=1) }}",
            "`indent`: unexpected argument `size` (line 1)",
        ),
        (
            "{% if 1 %}\n{% endfor %}",
            "unknown tag `endfor` before `endif` (line 2)",
        ),
        (
            "{% include 'a' %}",
            "the tag `include` is not supported (line 1)",
        ),
    ] {
        let error = render(template).unwrap_err();
        assert_eq!(
            (error.to_string().as_str(), error.is_raised()),
            (expected, false)
        );
    }
}

#[test]
fn a_raised_error_keeps_its_message() {
    let error = render("\n{{ raise_exception('No ' ~ 1) | trim }}").unwrap_err();
    assert_eq!(
        (error.is_raised(), error.message(), error.line()),
        (true, "No 1", Some(2))
    );
}

#[test]
fn what_is_unknown_or_unsupported_is_found_in_a_branch_that_never_runs() {
    for (expression, named) in [
        ("1 | nope", "`nope`"),
        ("1 is nope", "`nope`"),
        ("messages | map('nope')", "`nope`"),
        ("messages | selectattr('role', 'nope')", "`nope`"),
        ("'a' | urlize", "`urlize`"),
        ("'a'.encode()", "`encode`"),
        ("lipsum()", "`lipsum`"),
        ("strftime_now('%Q')", "`%Q`"),
        (r"'\N{BULLET}'", r"`\N"),
    ] {
        let source = format!("{{% if false %}}\n{{{{ {expression} }}}}{{% endif %}}ok");
        assert_eq!(render(&source).unwrap(), "ok");
        let error = Template::parse(&source)
            .unwrap()
            .check_supported()
            .unwrap_err();
        assert!(error.message().contains(named), "{error}");
        assert_eq!(error.line(), Some(2));
    }
    let ordinary = Template::parse("{{ messages | map('trim') | join }}").unwrap();
    assert_eq!(ordinary.check_supported(), Ok(()));
}
