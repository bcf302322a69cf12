//! Commands and their replies. Text is sent so that it can never be read as syntax.
//!
//! async-imap reads the replies. Its own commands are not used: they send a search as it stands, have no literals for
//! text that is not ASCII, log the password, and take a search or a fetch that failed for one that found nothing.

use std::fmt::Debug;

use anyhow::{Context, anyhow, bail, ensure};
use async_imap::Client;
use async_imap::imap_proto::{Outcome, Response, Status};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tracing::Dispatch;
use tracing::instrument::WithSubscriber;

/// The most replies to one command. The longest answer lists every folder.
const MOST_REPLIES: usize = 100_000;

/// A piece of a command. Spaces go between them.
pub enum Part<'a> {
    /// Written here, and sent as it stands.
    Syntax(&'a str),
    /// Anybody's, and sent as one string.
    Text(&'a str),
}

pub struct Wire<T: AsyncRead + AsyncWrite + Unpin + Debug> {
    client: Client<T>,
    commands: u32,
}

/// What the server is ready for.
#[derive(PartialEq)]
enum Turn {
    Literal,
    Command,
}

impl<T: AsyncRead + AsyncWrite + Unpin + Debug + Send> Wire<T> {
    pub fn new(stream: T) -> Self {
        Self { client: Client::new(stream), commands: 0 }
    }

    /// Drops whatever was read ahead, so that nothing sent in the clear passes for a reply under TLS.
    pub fn into_stream(self) -> T {
        self.client.into_inner()
    }

    pub async fn greeted(mut self) -> anyhow::Result<Self> {
        let greeting = self.client.read_response().await.map_err(unreadable)?;
        match greeting.context("the server hung up before its greeting")?.parsed() {
            Response::Data { status: Status::Ok, .. } => Ok(self),
            Response::Data { status: Status::Bye, outcome } => Err(said(outcome)),
            _ => bail!("the server's greeting asks for no login"),
        }
    }

    /// A server may repeat the password in its refusal, so that is neither logged nor, if it does, passed on.
    pub async fn log_in(&mut self, user: &str, password: &str) -> anyhow::Result<()> {
        let command = [Part::Syntax("LOGIN"), Part::Text(user), Part::Text(password)];
        self.ask(&command, |_| {}).with_subscriber(Dispatch::none()).await.map_err(|error| {
            if format!("{error:#}").contains(password) { anyhow!("the server refused") } else { error }
        })
    }

    /// The answer is complete by now, so a failure changes nothing and the farewell is not awaited.
    pub async fn log_out(mut self) {
        let _ = self.send("z LOGOUT").await;
    }

    /// Runs a command to its end, and hands `each` the replies on the way.
    pub async fn ask(&mut self, command: &[Part<'_>], mut each: impl FnMut(&Response<'_>)) -> anyhow::Result<()> {
        self.commands += 1;
        let tag = format!("a{}", self.commands);
        let lines = lines(&tag, command)?;
        for (number, line) in (1..).zip(&lines) {
            self.send(line).await.context("the connection broke")?;
            let expected = if number == lines.len() { Turn::Command } else { Turn::Literal };
            ensure!(self.listen(&tag, &mut each).await? == expected, "the server answered out of turn");
        }
        Ok(())
    }

    async fn send(&mut self, line: &str) -> std::io::Result<()> {
        let stream = self.client.get_mut();
        stream.write_all(format!("{line}\r\n").as_bytes()).await?;
        stream.flush().await
    }

    async fn listen(&mut self, own: &str, each: &mut impl FnMut(&Response<'_>)) -> anyhow::Result<Turn> {
        for _ in 0..MOST_REPLIES {
            match self.client.read_response().await.map_err(unreadable)?.context("the server hung up")?.parsed() {
                Response::Continue(_) => return Ok(Turn::Literal),
                Response::Done { tag, status: Status::Ok, .. } if tag.0 == own => return Ok(Turn::Command),
                Response::Done { outcome, .. } | Response::Data { status: Status::Bye, outcome } => {
                    return Err(said(outcome));
                }
                reply => each(reply),
            }
        }
        bail!("the server sent more than {MOST_REPLIES} replies to one command")
    }
}

/// A command, cut where the server must agree to a literal. Text that would need any escape goes as one.
fn lines(tag: &str, command: &[Part<'_>]) -> anyhow::Result<Vec<String>> {
    let is_plain = |text: &str| text.bytes().all(|byte| matches!(byte, b' '..=b'~') && !b"\"\\".contains(&byte));
    let (mut lines, mut line) = (Vec::new(), tag.to_owned());
    for part in command {
        match *part {
            Part::Syntax(syntax) => line += &format!(" {syntax}"),
            Part::Text(text) if is_plain(text) => line += &format!(" \"{text}\""),
            Part::Text(text) => {
                ensure!(!text.contains('\0'), "IMAP cannot carry text with a NUL");
                lines.push(format!("{line} {{{}}}", text.len()));
                line = text.into();
            }
        }
    }
    lines.push(line);
    Ok(lines)
}

fn said(outcome: &Outcome<'_>) -> anyhow::Error {
    anyhow!("the server said: {}", outcome.information.as_deref().unwrap_or("no").replace(char::is_control, " "))
}

/// The parser's own error quotes all that it read, which may be a password or a person's mail.
fn unreadable(error: std::io::Error) -> anyhow::Error {
    match error.kind() {
        std::io::ErrorKind::Other => anyhow!("the server's reply is not IMAP"),
        kind => anyhow!("the connection broke: {kind}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_one_string_whatever_it_holds() {
        let sent = |text| lines("a1", &[Part::Syntax("X"), Part::Text(text), Part::Text("next")]);
        assert_eq!(sent("a b) {3}").unwrap(), [r#"a1 X "a b) {3}" "next""#]);
        for (text, bytes) in [("a\" ALL", 6), ("a\\", 2), ("a\r\nb NOOP", 9), ("é", 2)] {
            assert_eq!(sent(text).unwrap(), [format!("a1 X {{{bytes}}}"), format!("{text} \"next\"")]);
        }
        assert!(sent("a\0").is_err());
    }

    #[tokio::test]
    async fn a_search_that_fails_or_is_cut_short_is_an_error() {
        for (reply, error) in [
            ("* SEARCH 1\r\na1 NO index is broken\r\n", "the server said: index is broken"),
            ("* BYE going down\r\n", "the server said: going down"),
            ("* SEARCH 1\r\n", "the server hung up"),
            ("+ go on\r\n", "the server answered out of turn"),
            ("<html>\r\n", "the server's reply is not IMAP"),
        ] {
            let mut wire = Wire::new(tokio::io::join(reply.as_bytes(), tokio::io::sink()));
            assert_eq!(wire.ask(&[Part::Syntax("SEARCH ALL")], |_| {}).await.unwrap_err().to_string(), error);
        }
    }
}
