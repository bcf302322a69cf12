//! A mailbox that cannot be read leaves its email unknown and says why. No password gets out.

use std::fs;

use belay_api::Reason::{InvalidArgument, VerifierFailed};
use belay_api::recovery::*;
use belay_client::Token;

use super::dovecot::{ODD_PASSWORD, ODD_USER, PASSWORD};
use super::office::{ANN, Email, Office, mailbox, through};
use crate::support::deciding::scenarios;

const LOGIN_REFUSED: &str = "Authentication failed";

pub async fn troubles(office: &mut Office) {
    scenarios!(office;
        a_server_that_cannot_be_read_leaves_the_effect_unknown,
        a_login_stays_text,
        a_secret_is_one_file_of_the_companys_own,
        nothing_is_said_in_the_clear,
        no_password_is_shown_or_logged,
    );
}

fn with_secret(name: &str) -> Mailbox {
    Mailbox { secret: name.into(), ..mailbox(ANN) }
}

/// An email that is in the sent folder, so that only the way there can be at fault.
async fn filed(office: &Office, mailbox: Mailbox) -> Email {
    let email = office.email(mailbox).await;
    office.dovecot.file(ANN, "Sent", &email.headers());
    email
}

async fn a_server_that_cannot_be_read_leaves_the_effect_unknown(office: &mut Office) {
    let email = filed(office, mailbox(ANN)).await;
    office.keep_secret("old", "last-years-password");
    for (mailbox, why) in [
        (through("down"), "Connection refused"),
        (through("untrusted"), "invalid peer certificate"),
        (through("public"), "invalid peer certificate"),
        (through("no-tls"), "TLS with 127.0.0.1"),
        (through("127.0.0.1"), "it is not in recovery's settings"),
        (with_secret("old"), LOGIN_REFUSED),
    ] {
        office.point(&email, mailbox).await;
        office.refuses(email.sent(), VerifierFailed, why).await;
    }
    office.connect(&email.name, None).await.unwrap();
    office.refuses(email.sent(), VerifierFailed, "has no mailbox").await;

    office.point(&email, mailbox(ANN)).await;
    office.accepts(email.sent()).await;
}

async fn a_login_stays_text(office: &mut Office) {
    let email = filed(office, mailbox(ANN)).await;
    office.keep_secret("two-lines", &format!("{PASSWORD}\r\nb NOOP"));
    for mailbox in [
        with_secret("two-lines"),
        Mailbox { user: format!("{ANN}\" \"{PASSWORD}\"\r\nb LOGIN \"x"), ..mailbox(ANN) },
        Mailbox { user: format!("{ANN}\\"), ..mailbox(ANN) },
    ] {
        office.point(&email, mailbox).await;
        office.refuses(email.sent(), VerifierFailed, LOGIN_REFUSED).await;
    }
    office.keep_secret("odd", ODD_PASSWORD);
    office.point(&email, Mailbox { user: ODD_USER.into(), ..with_secret("odd") }).await;
    office.dovecot.file(ODD_USER, "Sent", &format!("From: {ANN}\r\n{}", email.headers()));
    office.accepts(email.sent()).await;
}

async fn a_secret_is_one_file_of_the_companys_own(office: &mut Office) {
    let deployment = &office.desk.deployment;
    deployment.bootstrap("rival").await;
    let rival = deployment.admin_with(Token::new(&deployment.token_text("rival", "owner")).unwrap());
    let rival = rival.who().await.unwrap().company_id;
    office.keep_secret_of(&rival, "theirs", PASSWORD);
    office.keep_secret("blank", "\r\n");

    let email = filed(office, mailbox(ANN)).await;
    for (name, why) in [("missing", "cannot be read"), ("theirs", "cannot be read"), ("blank", "is empty")] {
        office.point(&email, with_secret(name)).await;
        office.refuses(email.sent(), VerifierFailed, &format!("secret {name:?} {why}")).await;
    }
    for name in [&format!("../{rival}/theirs"), "../x", "/x", "..", ""] {
        let refusal = office.refusal(&email.name, office.connect(&email.name, Some(with_secret(name)))).await;
        assert!(refusal.reason == InvalidArgument && refusal.message.contains("mailbox.secret"), "{refusal:?}");
    }
    office.refuses(email.sent(), VerifierFailed, "secret \"blank\"").await;

    // The file is read for each decision, and as a Windows editor leaves it.
    office.keep_secret("blank", &format!("\u{feff}{PASSWORD}\r\n"));
    office.accepts(email.sent()).await;
}

async fn nothing_is_said_in_the_clear(office: &mut Office) {
    let email = filed(office, through("cleartext")).await;
    office.refuses(email.sent(), VerifierFailed, "STARTTLS failed").await;
    assert_eq!(office.cleartext.heard(), ["STARTTLS"]);
}

async fn no_password_is_shown_or_logged(office: &mut Office) {
    let email = filed(office, through("parrot")).await;
    let said = office.refuses(email.sent(), VerifierFailed, "cannot log in as \"ann@acme.test\"").await;
    assert_eq!(office.parrot.heard(), [format!("LOGIN {ANN:?} {PASSWORD:?}")]);
    assert!(!said.contains(PASSWORD), "{said}");

    // This read's replies show that the log is at its fullest, and has all that came before.
    office.point(&email, mailbox(ANN)).await;
    office.accepts(email.sent()).await;
    let recovery = &office.desk.deployment.service("recovery").process;
    recovery.says(&email.id).await;
    for secret in [PASSWORD, "walrus", "last-years-password"] {
        assert!(!recovery.log().contains(secret), "{secret} was logged");
    }
}

/// It comes last, as a loaded machine may need longer than this limit for a read that works.
pub async fn a_silent_server_is_given_up_on(office: &mut Office) {
    let email = filed(office, through("silent")).await;
    let deployment = &mut office.desk.deployment;
    let settings = deployment.path("belay.toml");
    fs::write(&settings, fs::read_to_string(&settings).unwrap().replace("'80s'", "'200ms'")).unwrap();
    deployment.service("recovery").process.kill().await;
    deployment.revive("recovery").await;
    office.desk.platform = office.desk.deployment.platform();
    office.desk.owner = office.desk.deployment.owner();
    office.refuses(email.sent(), VerifierFailed, "did not answer within 200ms").await;
}
