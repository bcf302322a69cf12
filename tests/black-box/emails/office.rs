//! One deployment, the mail servers that its settings name, and emails whose outcome is unknown.

use std::fs;
use std::path::Path;

use belay_api::recovery::*;
use belay_api::{Reason, Refusal};
use belay_client::{EffectClient, request_id};
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpSocket};
use tonic::Status;

use super::adapter::{Adapter, TOKEN};
use super::dovecot::{Dovecot, PASSWORD};
use super::impostors::{self, Parrot};
use crate::support::deciding::{Desk, PATIENT, plain};
use crate::support::input::{connection, connector, put_connection, put_conversation};
use crate::support::platform::Platform;

pub const ANN: &str = "ann@acme.test";
pub const BOB: &str = "bob@acme.test";

pub struct Office {
    pub desk: Desk,
    pub connector: Platform,
    pub dovecot: Dovecot,
    pub adapter: Adapter,
    pub parrot: Parrot,
    pub cleartext: Parrot,
    company: String,
    files: TempDir,
    _ports: (TcpSocket, TcpListener),
}

/// An unknown email. Its task and its connection have one name, which is its alone.
pub struct Email {
    pub name: String,
    pub effect_id: String,
    /// A Message-ID that no other email's is like.
    pub id: String,
}

/// A mailbox that the verifier "dovecot" reads with the right password.
pub fn mailbox(address: &str) -> Mailbox {
    Mailbox { address: address.into(), verifier: "dovecot".into(), secret: "mail".into(), ..Default::default() }
}

/// Ann's mailbox, through another verifier.
pub fn through(verifier: &str) -> Mailbox {
    Mailbox { verifier: verifier.into(), ..mailbox(ANN) }
}

pub fn effects(caller: &Platform) -> EffectClient {
    caller.recovery.effects(&caller.token)
}

impl Email {
    /// What its sender wrote.
    pub fn headers(&self) -> String {
        self.headers_with(&self.id)
    }

    pub fn headers_with(&self, id: &str) -> String {
        format!("Message-ID: <{id}>\r\nBelay-Effect-Id: {}", self.effect_id)
    }

    pub fn target(&self) -> Option<EffectTarget> {
        let (task_id, connection_id) = (self.name.clone(), self.name.clone());
        Some(EffectTarget { task_id, key: "invoice".into(), connection_id, attempt: 1, ..Default::default() })
    }

    pub fn sent(&self) -> ResolveEmailRequest {
        self.sent_as(&self.id)
    }

    pub fn sent_as(&self, id: &str) -> ResolveEmailRequest {
        let (request_id, decision) = (request_id(), EffectDecision::Sent.into());
        ResolveEmailRequest { request_id, target: self.target(), decision, message_id: id.into(), ..Default::default() }
    }

    pub fn failed(&self) -> ResolveEmailRequest {
        ResolveEmailRequest { decision: EffectDecision::Failed.into(), ..self.sent_as("") }
    }

    pub fn beginning(&self) -> BeginEffectRequest {
        let (request_id, task_id) = (request_id(), self.name.clone());
        BeginEffectRequest { request_id, task_id, key: "invoice".into(), ..Default::default() }
    }

    pub fn completion(&self, outcome: SendOutcome) -> CompleteEffectRequest {
        let (request_id, task_id, key, outcome) = (request_id(), self.name.clone(), "invoice".into(), outcome.into());
        CompleteEffectRequest { request_id, task_id, key, attempt: 1, outcome, ..Default::default() }
    }
}

impl Office {
    pub async fn open() -> Self {
        let identity = || rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let (own, files) = (identity(), tempfile::tempdir().unwrap());
        let (dovecot, adapter) = (Dovecot::start(&own).await, Adapter::start());
        let (parrot, cleartext) = (Parrot::start(Some(&own)), Parrot::start(None));
        let (down, silent) = (impostors::down(), impostors::silent());
        let [secrets, token, stranger] = ["secrets", "token", "stranger.pem"].map(|name| files.path().join(name));
        fs::write(&token, TOKEN).unwrap();
        fs::write(&stranger, identity().cert.pem()).unwrap();

        let imap = |name: &str, port: u16, ca_file: &Path, more: &str| {
            format!(
                "[recovery.verifiers.{name}.imap]\nhost = '127.0.0.1'\nport = {port}\nca_file = {ca_file:?}\n{more}\n"
            )
        };
        let (ca, port, starttls) = (dovecot.ca_file(), dovecot.tls_port, "security = 'starttls'");
        let settings = [
            format!("{PATIENT}secrets_dir = {secrets:?}\nverifier_timeout = '80s'\n"),
            imap("dovecot", port, &ca, ""),
            imap("starttls", dovecot.starttls_port, &ca, starttls),
            imap("filed", port, &ca, "sent_folder = 'Отправленные'"),
            imap("untrusted", port, &stranger, ""),
            imap("down", down.local_addr().unwrap().port(), &ca, ""),
            imap("silent", silent.local_addr().unwrap().port(), &ca, ""),
            imap("parrot", parrot.port, &ca, ""),
            imap("cleartext", cleartext.port, &ca, starttls),
            imap("no-tls", dovecot.starttls_port, &ca, ""),
            format!("[recovery.verifiers.public.imap]\nhost = '127.0.0.1'\nport = {port}\n"),
            format!("[recovery.verifiers.adapter.grpc]\naddress = {:?}\ntoken_file = {token:?}\n", adapter.address),
            "[telemetry]\nlog = 'warn,belay=trace,async_imap=trace,rustls=trace'\n".into(),
        ];
        let desk = Desk::with(&settings.concat()).await;
        let company = desk.deployment.admin("owner").who().await.unwrap().company_id;
        let (connector, _ports) = (connector(&desk.deployment).await, (down, silent));
        let office = Self { desk, connector, dovecot, adapter, parrot, cleartext, company, files, _ports };
        office.keep_secret("mail", &format!("{PASSWORD}\n"));
        office
    }

    pub fn company(&self) -> &str {
        &self.company
    }

    pub fn keep_secret(&self, name: &str, text: &str) {
        self.keep_secret_of(&self.company, name, text);
    }

    pub fn keep_secret_of(&self, company: &str, name: &str, text: &str) {
        let folder = self.files.path().join("secrets").join(company);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(name), text).unwrap();
    }

    pub async fn email(&self, mailbox: Mailbox) -> Email {
        self.unknown(mailbox, EffectDescription { kind: EffectKind::Email.into(), ..Default::default() }).await
    }

    /// An effect that was queued and begun, and whose connector could not tell how it ended.
    pub async fn unknown(&self, mailbox: Mailbox, description: EffectDescription) -> Email {
        let name = request_id();
        self.desk.platform.put(&name, plain()).await;
        self.connect(&name, Some(mailbox)).await.unwrap();
        let conversation = Conversation { id: name.clone(), connection_id: name.clone(), ..Default::default() };
        put_conversation(&self.connector, &name, Some(conversation)).await.unwrap();
        let effect_id = self.queue(&name, "invoice", description).await.id;
        let email = Email { id: format!("{name}@acme.test"), name, effect_id };
        assert!(effects(&self.connector).begin_effect(email.beginning()).await.unwrap().into_inner().send);
        effects(&self.connector).complete_effect(email.completion(SendOutcome::Unknown)).await.unwrap();
        email
    }

    pub async fn queue(&self, name: &str, key: &str, description: EffectDescription) -> Effect {
        let description = Some(EffectDescription { connection_id: name.into(), ..description });
        let request =
            QueueEffectRequest { request_id: request_id(), task_id: name.into(), key: key.into(), description };
        effects(&self.desk.platform).queue_effect(request).await.unwrap().into_inner().effect.unwrap()
    }

    pub async fn connect(&self, name: &str, mailbox: Option<Mailbox>) -> Result<(), Status> {
        put_connection(&self.connector, Connection { mailbox, ..connection(name) }).await
    }

    /// Gives an email's connection another mailbox.
    pub async fn point(&self, email: &Email, mailbox: Mailbox) {
        self.connect(&email.name, Some(mailbox)).await.unwrap();
    }

    pub async fn get(&self, task: &str) -> GetEffectResponse {
        let request = GetEffectRequest { task_id: task.into(), key: "invoice".into() };
        effects(&self.desk.owner).get_effect(request).await.unwrap().into_inner()
    }

    pub async fn resolve(&self, request: ResolveEmailRequest) -> Result<Effect, Status> {
        Ok(effects(&self.desk.owner).resolve_email(request).await?.into_inner().effect.unwrap())
    }

    pub async fn accepts(&self, request: ResolveEmailRequest) -> Effect {
        let task = request.target.clone().unwrap().task_id;
        let effect = self.resolve(request).await.unwrap();
        assert_eq!(effect.state(), EffectState::Delivered);
        assert_eq!(self.get(&task).await.effect.unwrap().state(), EffectState::Delivered);
        effect
    }

    /// A call that must be refused, and change neither the effect, its task nor the audit trail.
    pub async fn refusal<T>(&self, task: &str, call: impl Future<Output = Result<T, Status>>) -> Refusal {
        let before = self.get(task).await;
        let status = self.desk.unchanged(task, call).await.err().expect("the call was not refused");
        assert_eq!(self.get(task).await, before);
        status.into()
    }

    /// Checks that a decision is refused, and leaves the effect unknown. Returns all that the refusal says.
    pub async fn refuses(&self, request: ResolveEmailRequest, reason: Reason, why: &str) -> String {
        let task = request.target.clone().unwrap().task_id;
        let refusal = self.refusal(&task, self.resolve(request)).await;
        let said = refusal.message.clone();
        assert!(refusal.reason == reason && said.contains(why), "not {reason:?} for {why:?}: {refusal:?}");
        assert_eq!(self.get(&task).await.effect.unwrap().state(), EffectState::Unknown);
        said
    }
}
