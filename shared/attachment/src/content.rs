//! The shapes that mark a secret in a file's bytes.
//!
//! A file is scanned as it streams by. No shape is longer than [`OVERLAP`], and that much of each stretch is scanned
//! again with the next, so where a file was cut into chunks makes no difference.

use std::ops::ControlFlow;
use std::sync::LazyLock;

use belay_snapshot::{Content, Error, Progress, Reader, Stretch};
use regex::bytes::{Regex, RegexBuilder};

const OVERLAP: usize = 1024;

/// Each pattern starts with fixed text, which makes searching fast, and asks only for the shortest match.
const SHAPES: &[(&str, &[&str])] = &[
    (
        "holds a private key",
        &[
            r"-----BEGIN [A-Z0-9 ]{0,40}PRIVATE KEY(?: BLOCK)?-----",
            r"---- BEGIN SSH2 (?:ENCRYPTED )?PRIVATE KEY ----",
            r"PuTTY-User-Key-File-\d:",
            r"AGE-SECRET-KEY-1[A-Z0-9]{58}",
            // A key block in base64, as in a kubeconfig: RSA, EC, OpenSSH and PKCS #8.
            r"LS0tLS1CRUdJTiB(?:SU0EgUFJJVkFURSBLRVk|FQyBQUklWQVRFIEtFW|PUEVOU1NIIFBSSVZBVEUgS0VZ|QUklWQVRFIEtFW)",
        ],
    ),
    (
        "holds cloud credentials",
        &[
            r"\bA[KS]IA[A-Z2-7]{16}",
            r#"(?i:aws_secret_access_key)["']?[ \t]{0,8}[=:][ \t]{0,8}["']?[A-Za-z0-9/+]{40}"#,
            r"\bAIza[\w-]{35}",
            r"\bya29\.[\w.-]{40}",
            r"\bGOCSPX-[\w-]{28}",
            r"AccountKey=[A-Za-z0-9/+]{86}==",
            r"\bdo[opr]_v1_[a-f0-9]{64}",
        ],
    ),
    (
        "holds an access token",
        &[
            r"\bgh[pousr]_[A-Za-z0-9]{36}",
            r"\bgithub_pat_\w{50}",
            r"\bglpat-[\w-]{20}",
            r"\bxox[abeoprs]-\d{1,16}-[A-Za-z0-9-]{10}",
            r"hooks\.slack\.com/services/T[A-Z0-9]{8,12}/B[A-Z0-9]{8,12}/[A-Za-z0-9]{24}",
            r"\bsk-(?:ant|proj|svcacct|admin|or-v1)-[\w-]{40}",
            r"\bsk-[A-Za-z0-9]{48}",
            r"\b[sr]k_live_[A-Za-z0-9]{24}",
            r"\bnpm_[A-Za-z0-9]{36}",
            r"\bpypi-AgE[\w-]{50}",
            r"\bdckr_pat_[\w-]{27}",
            r"\bhf_[A-Za-z]{34}",
            r"\bhv[sb]\.[\w-]{24}",
            r"\bSG\.[\w-]{22}\.[\w-]{43}",
            // The header of a JSON Web Token, such as Belay's own, and the start of its claims. It need not start a
            // word: in a log it may follow a colour code, `\n` or `%20`.
            r"eyJ[\w-]{10,400}\.eyJ[\w-]{10}",
        ],
    ),
    // A password that starts like a variable or a placeholder is none.
    ("holds a password in a URL", &[r#"://[^\s\x00/:@"'<>]{0,128}:[^\s\x00/@"'<>$%{*][^\s\x00/@"'<>]{0,255}@[\w\[]"#]),
];

static PATTERNS: LazyLock<Vec<(&str, Regex)>> = LazyLock::new(|| {
    let compile = |patterns: &[&str]| {
        RegexBuilder::new(&patterns.join("|")).unicode(false).build().expect("the patterns are fixed, and tested")
    };
    SHAPES.iter().map(|(what, patterns)| (*what, compile(patterns))).collect()
});

/// What kind of secret `bytes` hold, if any.
pub fn secret_in(bytes: &[u8]) -> Option<&'static str> {
    secret_from(bytes, 0)
}

/// Like [`secret_in`], for a stored file. It stops reading at the first secret.
pub fn secret_in_file(reader: &Reader, file: &Content, progress: &Progress) -> Result<Option<&'static str>, Error> {
    let mut scanner = Scanner::default();
    let outcome = reader.read_content(file, |stretch| {
        let (bytes, length) = match stretch {
            Stretch::Bytes(bytes) => (bytes, bytes.len() as u64),
            // No shape holds a zero, so one parts its neighbours as well as many do.
            Stretch::Zeros(length) => (&[0][..], length),
        };
        match progress.advance(0, length).map(|()| scanner.feed(bytes)).transpose() {
            Some(outcome) => ControlFlow::Break(outcome),
            None => ControlFlow::Continue(()),
        }
    });
    outcome?.transpose()
}

/// The bytes before `start` only tell whether a word begins there.
fn secret_from(bytes: &[u8], start: usize) -> Option<&'static str> {
    PATTERNS.iter().find(|(_, pattern)| pattern.is_match_at(bytes, start)).map(|(what, _)| *what)
}

#[derive(Default)]
struct Scanner {
    window: Vec<u8>,
    /// Whether the window no longer starts where the file does.
    has_slid: bool,
}

impl Scanner {
    fn feed(&mut self, bytes: &[u8]) -> Option<&'static str> {
        let spent = self.window.len().saturating_sub(OVERLAP);
        self.window.drain(..spent);
        self.has_slid |= spent > 0;
        self.window.extend_from_slice(bytes);
        secret_from(&self.window, self.has_slid.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scan(bytes: &[u8], border: usize) -> Option<&'static str> {
        let mut scanner = Scanner::default();
        scanner.feed(&bytes[..border]).or_else(|| scanner.feed(&bytes[border..]))
    }

    /// Each is put together here, so that the source holds nothing that looks like a secret.
    fn secrets() -> Vec<String> {
        let token = |prefix: &str, length| format!("{prefix}{}", "Q".repeat(length));
        let mut secrets = vec![
            format!("-----BEGIN {} KEY-----", "PRIVATE"),
            format!("-----BEGIN OPENSSH {} KEY-----", "PRIVATE"),
            format!("-----BEGIN PGP {} KEY BLOCK-----", "PRIVATE"),
            ["LS0tLS1CRUdJTiB", "SU0EgUFJJVkFURSBLRVktLS0tLQ"].concat(),
            format!("postgres://app:{}@db/app", token("", 8)),
            format!("redis://{}:{}@[::1]", "u".repeat(128), token("", 256)),
            format!("{}.{}", token("eyJ", 400), token("eyJ", 30)),
        ];
        let shapes = [("AKIA", 16), ("AIza", 35), ("ghp_", 36), ("github_pat_", 82), ("glpat-", 20), ("xoxb-1-", 24)];
        let more = [("sk-ant-", 90), ("sk-", 48), ("sk_live_", 24), ("npm_", 36), ("AWS_SECRET_ACCESS_KEY = ", 40)];
        secrets.extend(shapes.into_iter().chain(more).map(|(prefix, length)| token(prefix, length)));
        secrets
    }

    #[test]
    fn a_secret_is_found_wherever_a_border_falls() {
        for secret in secrets() {
            let text = [&[0xff; OVERLAP][..], secret.as_bytes(), b"\n"].concat();
            for border in OVERLAP..text.len() {
                assert!(scan(&text, border).is_some(), "{secret}, cut at {border}");
            }
        }
    }

    #[test]
    fn a_border_does_not_make_the_middle_of_a_word_its_start() {
        let text = format!("task-{}{}", "Q".repeat(48), " ".repeat(2 * OVERLAP));
        assert!((0..text.len()).all(|border| scan(text.as_bytes(), border).is_none()));
    }

    #[test]
    fn public_keys_placeholders_and_plain_urls_are_no_secrets() {
        for text in [
            "-----BEGIN PUBLIC KEY-----",
            "-----BEGIN CERTIFICATE-----",
            "https://example.com:8443/@scope/name",
            "ssh://git@example.com:22/repo",
            "postgres://app:${PASSWORD}@db/app",
            "postgres://app:<password>@db/app",
            "ghp_short",
        ] {
            assert_eq!(secret_in(text.as_bytes()), None, "{text}");
        }
    }
}
