//! Live reads of mail providers. Only the settings name hosts, and every read is bounded in time.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use belay_api::verifier::{FindMessageRequest, FindMessageResponse};
use belay_api::{Reason, Refusal};
use belay_client::{Connection, Token, VerifierClient};
use belay_imap::Imap;
use belay_service::{CompanyId, input};

use crate::rules::effect::email::Claim;
use crate::settings::{self, Settings};

pub struct Verifiers {
    named: BTreeMap<String, Verifier>,
    timeout: Duration,
}

enum Verifier {
    Imap { server: Imap, secrets: PathBuf },
    Grpc(Box<VerifierClient>),
}

impl Verifiers {
    pub fn new(settings: &Settings) -> anyhow::Result<Self> {
        let open = |verifier: &settings::Verifier| {
            anyhow::Ok(match verifier {
                settings::Verifier::Imap(server) => Verifier::Imap {
                    server: Imap::new(server)?,
                    secrets: settings.secrets_dir.clone().context("set recovery.secrets_dir")?,
                },
                settings::Verifier::Grpc { address, token_file, tls } => {
                    Verifier::Grpc(Connection::new(address, tls.as_ref())?.verifier(&Token::follow(token_file)?).into())
                }
            })
        };
        let named = settings.verifiers.iter().map(|(name, verifier)| {
            Ok((name.clone(), open(verifier).with_context(|| format!("cannot use the verifier {name:?}"))?))
        });
        Ok(Self { named: named.collect::<anyhow::Result<_>>()?, timeout: settings.verifier_timeout })
    }

    pub async fn find(
        &self,
        company: CompanyId,
        connection: &str,
        claim: &Claim<'_>,
    ) -> Result<FindMessageResponse, Refusal> {
        let mailbox = claim.mailbox;
        let request = FindMessageRequest {
            company_id: company.to_string(),
            connection_id: connection.into(),
            mailbox: mailbox.address.clone(),
            user: mailbox.user.clone(),
            secret: mailbox.secret.clone(),
            sent_folder: mailbox.sent_folder.clone().unwrap_or_default(),
            message_id: claim.message_id.clone(),
        };
        let read = async {
            self.named.get(&mailbox.verifier).context("it is not in recovery's settings")?.find(request).await
        };
        let found = tokio::time::timeout(self.timeout, read).await;
        found.unwrap_or_else(|_| Err(anyhow!("it did not answer within {:?}", self.timeout))).map_err(|error| {
            let (name, cause) = (&mailbox.verifier, input::cut_to(1_000, &format!("{error:#}")));
            Reason::VerifierFailed
                .because(format!("the verifier {name:?} cannot read the mailbox, so the effect stays unknown: {cause}"))
        })
    }
}

impl Verifier {
    async fn find(&self, request: FindMessageRequest) -> anyhow::Result<FindMessageResponse> {
        match self {
            Self::Imap { server, secrets } => {
                // `PutConnection` has made sure that the name is one file's, so no company reaches another's.
                let (name, path) = (&request.secret, secrets.join(&request.company_id).join(&request.secret));
                let secret = tokio::fs::read_to_string(path).await;
                let secret = secret.with_context(|| format!("the company's secret {name:?} cannot be read"))?;
                // Editors add a byte order mark or a last line break, and spaces may be part of a password.
                let password = secret.trim_start_matches('\u{feff}').trim_matches(['\r', '\n']);
                ensure!(!password.is_empty(), "the company's secret {name:?} is empty");
                server.find(&request, password).await
            }
            Self::Grpc(client) => match client.clone().find_message(request).await {
                Ok(reply) => Ok(reply.into_inner()),
                Err(status) => Err(anyhow!("{}", status.message())),
            },
        }
    }
}
