//! What Dovecot must show for an email to count as sent.

use belay_api::Reason::{EmailMismatch, InvalidArgument, VerifierFailed};
use belay_api::recovery::*;

use super::office::{ANN, BOB, Office, mailbox, through};
use crate::support::deciding::scenarios;

/// Never gets a folder that is flagged `\Sent`.
const FLAGLESS: &str = "flagless@acme.test";
const NO_MESSAGE: &str = "has no message";
const NOT_SENT: &str = "is not filed as sent";

pub async fn reading(office: &mut Office) {
    scenarios!(office;
        the_right_message_is_accepted_and_its_mailbox_is_left_as_it_was,
        folding_letter_case_and_brackets_make_no_difference,
        an_id_stays_text,
        an_id_that_is_only_like_the_messages_is_refused,
        the_message_is_found_among_many_like_it,
        a_message_without_this_effects_header_is_refused,
        another_mailbox_is_refused,
        the_sent_folder_is_found_by_flag_setting_or_connection,
        a_folder_that_is_merely_named_does_not_make_a_message_sent,
    );
}

fn naming(folder: &str, mailbox: Mailbox) -> Mailbox {
    Mailbox { sent_folder: folder.into(), ..mailbox }
}

async fn the_right_message_is_accepted_and_its_mailbox_is_left_as_it_was(office: &mut Office) {
    for verifier in ["dovecot", "starttls"] {
        let email = office.email(through(verifier)).await;
        office.dovecot.file(ANN, "Sent", &email.headers());
        let before = office.dovecot.messages(ANN, "Sent");
        let effect = office.accepts(ResolveEmailRequest { note: "seen in Sent".into(), ..email.sent() }).await;
        assert_eq!(office.dovecot.messages(ANN, "Sent"), before);
        assert_eq!(effect.results, [email.id]);
        let attempt = effect.attempt.unwrap();
        assert_eq!((attempt.decision(), attempt.note.as_str()), (EffectDecision::Sent, "seen in Sent"));
    }
}

async fn folding_letter_case_and_brackets_make_no_difference(office: &mut Office) {
    for (headers, given) in [
        ("Message-ID:\r\n\t<{id}>\r\nBelay-Effect-Id:\r\n {effect} ", "{id}"),
        ("mEsSaGe-iD: <{id}>\r\nBELAY-EFFECT-ID:{effect}", " <{id}>\n"),
        ("Message-Id: {id}\r\nbelay-effect-id: {effect}", "<{id}>"),
        ("Message-ID: <{id}>\r\n (added by the postmaster)\r\nBelay-Effect-Id: {effect}", "{id}"),
    ] {
        let email = office.email(mailbox(ANN)).await;
        let filled = |text: &str| text.replace("{id}", &email.id).replace("{effect}", &email.effect_id);
        office.dovecot.file(ANN, "Sent", &filled(headers));
        assert_eq!(office.accepts(email.sent_as(&filled(given))).await.results, [email.id]);
    }
}

async fn an_id_stays_text(office: &mut Office) {
    for odd in [r#""a\"b\\"."#, r#"" OR ALL "x) {2} "#, "grüße-"] {
        let email = office.email(mailbox(ANN)).await;
        let id = format!("{odd}{}", email.id);
        office.dovecot.file(ANN, "Sent", &email.headers_with(&id));
        assert_eq!(office.accepts(email.sent_as(&id)).await.results, [id]);
    }
    let email = office.email(mailbox(ANN)).await;
    office.dovecot.file(ANN, "Sent", &email.headers());
    let (before, (left, right)) = (office.dovecot.messages(ANN, "Sent"), email.id.split_at(9));
    for id in [
        format!("{left}\r\n{right}"),
        format!("{left}\n {right}"),
        format!("{}\"\r\nb SELECT Sent\r\nc STORE 1:* +FLAGS (\\Seen)\r\nd SEARCH TEXT \"x", email.id),
        format!("{}\\", email.id),
    ] {
        office.refuses(email.sent_as(&id), EmailMismatch, NO_MESSAGE).await;
    }
    assert_eq!(office.dovecot.messages(ANN, "Sent"), before);
    for id in ["", "<>", "a\0b", &"x".repeat(999)] {
        office.refuses(email.sent_as(id), InvalidArgument, "message_id").await;
    }
}

async fn an_id_that_is_only_like_the_messages_is_refused(office: &mut Office) {
    let email = office.email(mailbox(ANN)).await;
    office.dovecot.file(ANN, "Sent", &email.headers());
    let id = &email.id;
    for other in [&id[1..], &id[..id.len() - 1], &format!("x{id}"), &format!("{id}x"), &id.to_uppercase(), "a@b"] {
        office.refuses(email.sent_as(other), EmailMismatch, NO_MESSAGE).await;
    }
    // Dovecot's search decodes this, though an id has no encoded words.
    office.dovecot.file(ANN, "Sent", &email.headers_with(&format!("=?utf-8?q?y?={id}")));
    office.refuses(email.sent_as(&format!("y{id}")), EmailMismatch, NO_MESSAGE).await;

    // An id that was chosen beforehand is the only one, and need not be given again.
    let message_id = "<chosen@acme.test>".into();
    let description = EffectDescription { kind: EffectKind::Email.into(), message_id, ..Default::default() };
    let chosen = office.unknown(mailbox(ANN), description).await;
    office.dovecot.file(ANN, "Sent", &chosen.headers());
    office.refuses(chosen.sent(), EmailMismatch, "Message-ID is \"chosen@acme.test\"").await;
    office.dovecot.file(ANN, "Sent", &chosen.headers_with("chosen@acme.test"));
    office.accepts(chosen.sent_as("")).await;
}

async fn the_message_is_found_among_many_like_it(office: &mut Office) {
    let email = office.email(mailbox(BOB)).await;
    for number in 0..120 {
        office.dovecot.file(BOB, "Sent", &email.headers_with(&format!("{number}.{}", email.id)));
    }
    office.refuses(email.sent(), VerifierFailed, "120 messages have an id like").await;
    office.dovecot.file(BOB, "Sent", &email.headers());
    office.accepts(email.sent()).await;
}

async fn a_message_without_this_effects_header_is_refused(office: &mut Office) {
    let (email, other) = (office.email(mailbox(ANN)).await, office.email(mailbox(ANN)).await);
    let (own, others) = (&email.effect_id, &other.effect_id);
    let wrong = [
        "To: sam@example.test".into(),
        format!("Belay-Effect-Id: {others}"),
        format!("Belay-Effect-Id: {own}0"),
        format!("Belay-Effect-Id: {}", &own[1..]),
        format!("X-Belay-Effect-Id: {own}"),
        format!("Belay-Effect-Id: {own}\r\nBelay-Effect-Id: {others}"),
        format!("X-Quoted: a\r\n Belay-Effect-Id: {own}"),
        format!("\r\nBelay-Effect-Id: {own}"),
    ];
    for (number, header) in wrong.iter().enumerate() {
        let id = format!("{number}-{}", email.id);
        office.dovecot.file(ANN, "Sent", &format!("Message-ID: <{id}>\r\n{header}"));
        office.refuses(email.sent_as(&id), EmailMismatch, "as its one Belay-Effect-Id header").await;
    }
    let padding = "From: ann@acme.test\r\n".repeat(1_000);
    office.dovecot.file(ANN, "Sent", &format!("{}\r\n{padding}Belay-Effect-Id: {others}", other.headers()));
    office.refuses(other.sent(), VerifierFailed, "headers are longer than").await;
}

async fn another_mailbox_is_refused(office: &mut Office) {
    let email = office.email(mailbox(ANN)).await;
    office.dovecot.file(BOB, "Sent", &format!("From: {BOB}\r\n{}", email.headers()));
    office.refuses(email.sent(), EmailMismatch, NO_MESSAGE).await;
    office.refuses(ResolveEmailRequest { mailbox: BOB.into(), ..email.sent() }, EmailMismatch, "mailbox is").await;

    // Neither the address nor the login of the connection can be turned to where the message is.
    office.point(&email, mailbox(BOB)).await;
    office.refuses(email.sent(), EmailMismatch, "mailbox is").await;
    office.point(&email, Mailbox { user: BOB.into(), ..mailbox(ANN) }).await;
    office.refuses(email.sent(), EmailMismatch, "read another mailbox").await;

    // An account may send under an address that is not its login.
    let id = format!("alias-{}", email.id);
    office.dovecot.file(BOB, "Sent", &format!("From: \"Ann, Sales\" <Ann@acme.test>\r\n{}", email.headers_with(&id)));
    office.accepts(ResolveEmailRequest { mailbox: "ANN@acme.test".into(), ..email.sent_as(&id) }).await;
}

async fn the_sent_folder_is_found_by_flag_setting_or_connection(office: &mut Office) {
    let (french, russian) = ("french@acme.test", "&BB4EQgQ,BEAEMAQyBDsENQQ9BD0ESwQ1-");
    for (mailbox, folder) in [
        (mailbox(french), "Envoy&AOk-s"),
        // From here on the server flags two.
        (mailbox(french), "Sent"),
        (mailbox(french), "Envoy&AOk-s"),
        (naming("Envoyés", Mailbox { verifier: "filed".into(), ..mailbox(french) }), "Envoy&AOk-s"),
        (through("filed"), russian),
        (naming(r#"R&D "out" \ {2}"#, mailbox(FLAGLESS)), r#"R&-D "out" \ {2}"#),
    ] {
        let email = office.email(mailbox.clone()).await;
        office.dovecot.file(&mailbox.address, folder, &email.headers());
        office.accepts(email.sent()).await;
    }

    let email = office.email(mailbox(FLAGLESS)).await;
    office.refuses(email.sent(), VerifierFailed, "flags no folder as \\Sent; set sent_folder").await;
    office.point(&email, Mailbox { verifier: "filed".into(), ..mailbox(FLAGLESS) }).await;
    office.refuses(email.sent(), VerifierFailed, "\"Отправленные\", which is the sent_folder of the verifier's").await;
    for missing in ["Sent", "*", "Sent\"\r\nb DELETE \"Sent"] {
        office.point(&email, naming(missing, mailbox(FLAGLESS))).await;
        office.refuses(email.sent(), VerifierFailed, &format!("no folder {missing:?}")).await;
    }
}

async fn a_folder_that_is_merely_named_does_not_make_a_message_sent(office: &mut Office) {
    let email = office.email(mailbox(ANN)).await;
    for folder in ["INBOX", "Brouillons", "Later"] {
        office.dovecot.file(ANN, folder, &email.headers());
    }
    office.refuses(email.sent(), EmailMismatch, NO_MESSAGE).await;
    office.dovecot.file_as_draft(ANN, "Sent", &email.headers());
    for folder in ["", "Sent", "INBOX", "Brouillons", "Later"] {
        office.point(&email, naming(folder, mailbox(ANN))).await;
        office.refuses(email.sent(), EmailMismatch, NOT_SENT).await;
    }

    let email = office.email(mailbox(FLAGLESS)).await;
    for (folder, named) in [("INBOX", "inbox"), ("Drafts", "Drafts"), ("Brouillons", "Brouillons")] {
        office.dovecot.file(FLAGLESS, folder, &email.headers());
        office.point(&email, naming(named, mailbox(FLAGLESS))).await;
        office.refuses(email.sent(), EmailMismatch, NOT_SENT).await;
    }
}
