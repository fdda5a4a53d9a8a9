//! These only fill in a builder, or run a command: no client is made.

use object_store::CredentialProvider;

use super::*;

const CONFIG: &str = "\u{feff}[default]\r
region = us-west-2\r
[ profile  work ] ; the usual one\r
  Region=eu-west-1 # Ireland\r
  endpoint_url = https://all.test\r
  services = local\r
  aws_secret_access_key = overridden\r
[services local]\r
sts =\r
  endpoint_url = https://sts.test\r
s3 =\r
  endpoint_url = https://s3.test\r
[profile role]\r
role_arn = arn:aws:iam::1:role/a\r
source_profile = work\r
[profile pod]\r
role_arn = arn:aws:iam::1:role/b\r
web_identity_token_file = /token\r
";
const CREDENTIALS: &str = "[default]
aws_access_key_id = default-id
aws_secret_access_key = default-secret
aws_session_token = default-token
# [work]
[work]
aws_access_key_id = work-id
aws_secret_access_key = a#b;c=
";

fn variables(pairs: &[(&str, &str)]) -> Variables {
    pairs.iter().map(|&(a, b)| (a.into(), b.into())).collect()
}

fn with_files(pairs: &[(&str, &str)]) -> anyhow::Result<Settings> {
    let home = tempfile::tempdir()?;
    std::fs::create_dir(home.path().join(".aws"))?;
    std::fs::write(home.path().join(".aws/config"), CONFIG)?;
    std::fs::write(home.path().join(".aws/credentials"), CREDENTIALS)?;
    Settings::read(variables(
        &[pairs, &[("HOME", home.path().to_str().unwrap())]].concat(),
    ))
}

#[test]
fn credentials_must_be_given() {
    let is_enough = |pairs: &[(&str, &str)]| Settings::read(variables(pairs)).is_ok();
    let (id, secret) = (("AWS_ACCESS_KEY_ID", "a"), ("AWS_SECRET_ACCESS_KEY", "b"));
    assert!(is_enough(&[id, secret]));
    assert!(!is_enough(&[]));
    assert!(!is_enough(&[id]));
    assert!(!is_enough(&[("AWS_ROLE_ARN", "role")]));
}

#[test]
fn a_profile_gives_what_the_variables_do_not() {
    let work = ("AWS_PROFILE", "work");
    let keys = [
        ("AWS_ACCESS_KEY_ID", "id"),
        ("AWS_SECRET_ACCESS_KEY", "secret"),
    ];
    let places = [
        ("AWS_REGION", "here"),
        ("AWS_ENDPOINT_URL", "http://own.test"),
    ];
    for (pairs, expected) in [
        (
            vec![],
            "default-id default-secret default-token us-west-2 -",
        ),
        (keys.to_vec(), "id secret - us-west-2 -"),
        (vec![work], "work-id a#b;c= - eu-west-1 https://s3.test"),
        (
            vec![work, ("AWS_SESSION_TOKEN", "stray"), places[0], places[1]],
            "work-id a#b;c= - here http://own.test",
        ),
        (
            vec![
                work,
                ("AWS_SHARED_CREDENTIALS_FILE", "~/none"),
                keys[0],
                keys[1],
            ],
            "id secret - eu-west-1 https://s3.test",
        ),
    ] {
        let builder = with_files(&pairs).unwrap().builder;
        let found = [
            Key::AccessKeyId,
            Key::SecretAccessKey,
            Key::Token,
            Key::Region,
            Key::Endpoint,
        ]
        .map(|key| builder.get_config_value(&key).unwrap_or("-".into()));
        assert_eq!(found.join(" "), expected);
    }
    let pod = with_files(&[("AWS_PROFILE", "pod")]).unwrap().builder;
    assert_eq!(
        pod.get_config_value(&Key::WebIdentityTokenFile).unwrap(),
        "/token"
    );
}

#[test]
fn what_cannot_be_honoured_is_refused() {
    for (pair, cause) in [
        (("AWS_PROFILE", "typo"), "no [profile typo]"),
        (("AWS_PROFILE", "role"), "export-credentials --profile role"),
        (("AWS_CA_BUNDLE", "~/none.pem"), "cannot read AWS_CA_BUNDLE"),
        (("AWS_CA_BUNDLE", "~/.aws/config"), "no PEM certificates"),
        (("AWS_ENDPOINT_URL", "s3.test:9000"), "like https://"),
        (("AWS_ENDPOINT_URL_S3", "https://a:b@s3.test"), "no user"),
    ] {
        let refusal = with_files(&[pair]).err().unwrap().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[tokio::test]
async fn a_credential_process_runs_again_only_for_credentials_that_expire() {
    for (expiry, runs_again) in [
        ("2001-01-01T00:00:00Z", true),
        ("2999-01-01T00:00:00+00:00", false),
    ] {
        let process = CredentialProcess::new(&format!(
            r#"printf '{{"Version": 1, "AccessKeyId": "%s", "SecretAccessKey": "b", "Expiration": "{expiry}"}}' $$"#
        ));
        let first = process.get_credential().await.unwrap();
        let second = process.get_credential().await.unwrap();
        assert_eq!(first.key_id != second.key_id, runs_again);
    }
    for command in ["echo hunter2", "echo hunter2 >&2; false"] {
        let process = CredentialProcess::new(command);
        let refusal = process.get_credential().await.unwrap_err().to_string();
        assert!(refusal.contains("credential_process") && !refusal.contains("hunter2"));
    }
}
