//! The launcher's end of the socket to its keeper.
//!
//! Everything here is cancel-safe. A request that was abandoned halfway is still sent whole and its reply is still
//! counted, so a reply is never taken for the answer to a later request.

use std::io;

use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;

use crate::error::{Context, Error};
use crate::protocol::{Exit, Reply, Report, encode};

#[derive(Debug)]
pub(super) struct Link {
    reports: Lines<BufReader<UnixStream>>,
    unsent: Vec<u8>,
    unanswered: usize,
    /// How the latest command ended, once it has.
    exit: Option<Exit>,
}

impl Link {
    pub(super) fn new(socket: std::os::unix::net::UnixStream) -> io::Result<Link> {
        socket.set_nonblocking(true)?;
        let reports = BufReader::new(UnixStream::from_std(socket)?).lines();
        Ok(Link { reports, unsent: Vec::new(), unanswered: 0, exit: None })
    }

    pub(super) async fn call(&mut self, request: &impl Serialize) -> Result<Reply, Error> {
        self.unsent.extend(encode(request).cannot("write to the keeper")?);
        self.unanswered += 1;
        loop {
            match self.next_report().await.map_err(|_| Error::Gone)? {
                Report::Reply(Reply::Failed(why)) if self.unanswered == 0 => return Err(Error::Failed(why)),
                Report::Reply(reply) if self.unanswered == 0 => return Ok(reply),
                Report::Reply(_) | Report::Exited(_) => {}
            }
        }
    }

    pub(super) async fn exit(&mut self) -> Exit {
        loop {
            // An unanswered request may yet start a later command.
            if let (Some(exit), 0) = (self.exit, self.unanswered) {
                return exit;
            }
            if self.next_report().await.is_err() {
                return self.exit.unwrap_or(Exit::ContainerGone);
            }
        }
    }

    async fn next_report(&mut self) -> io::Result<Report> {
        while !self.unsent.is_empty() {
            // A keeper that is gone may have reported an exit first, so reading goes on after a failed write.
            let sent = self.reports.get_mut().write(&self.unsent).await.unwrap_or(self.unsent.len());
            self.unsent.drain(..sent);
        }
        let line = self.reports.next_line().await?.ok_or(io::ErrorKind::UnexpectedEof)?;
        let report = serde_json::from_str(&line)?;
        match &report {
            Report::Exited(exit) => self.exit = Some(*exit),
            Report::Reply(reply) => {
                self.unanswered = self.unanswered.saturating_sub(1);
                if matches!(reply, Reply::Started) {
                    self.exit = None;
                }
            }
        }
        Ok(report)
    }
}
