//! A child process whose output the test reads line by line, and whose stdin is a gate.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, Command};
use tokio::sync::watch;

use super::HANG;

pub struct Process {
    child: Child,
    stdin: Option<ChildStdin>,
    stdout: watch::Receiver<String>,
    stderr: watch::Receiver<String>,
}

#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

fn collect(pipe: impl AsyncRead + Unpin + Send + 'static) -> watch::Receiver<String> {
    let (text, reader) = watch::channel(String::new());
    tokio::spawn(async move {
        let mut lines = BufReader::new(pipe).split(b'\n');
        while let Ok(Some(line)) = lines.next_segment().await {
            text.send_modify(|text| *text += &format!("{}\n", String::from_utf8_lossy(&line)));
        }
    });
    reader
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let (stdout, stderr) = (collect(child.stdout.take().unwrap()), collect(child.stderr.take().unwrap()));
        Self { stdin: child.stdin.take(), child, stdout, stderr }
    }

    /// Waits for a line of stdout that contains `text`, and returns it.
    pub async fn prints(&self, text: &str) -> String {
        self.line(self.stdout.clone(), text).await
    }

    /// The same, for stderr.
    pub async fn says(&self, text: &str) -> String {
        self.line(self.stderr.clone(), text).await
    }

    async fn line(&self, mut output: watch::Receiver<String>, text: &str) -> String {
        let _ = tokio::time::timeout(HANG, output.wait_for(|all| all.contains(text))).await;
        let line = output.borrow().lines().find(|line| line.contains(text)).map(String::from);
        line.unwrap_or_else(|| panic!("no {text:?} in:\n{}{}", *self.stdout.borrow(), self.log()))
    }

    pub fn log(&self) -> String {
        self.stderr.borrow().clone()
    }

    /// Lets a command that waits in `read` go on.
    pub async fn release(&mut self) {
        self.stdin.as_mut().unwrap().write_all(b"\n").await.unwrap();
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().unwrap().cast_signed()).unwrap()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub async fn kill(&mut self) {
        self.child.kill().await.unwrap();
    }

    /// Waits for the process to end, and returns its exit code.
    pub async fn exit(&mut self) -> Option<i32> {
        super::in_time("a process's end", self.child.wait()).await.unwrap().code()
    }

    /// Waits for the process to end, and for everything that had its pipes.
    pub async fn output(mut self) -> Output {
        let ended = tokio::time::timeout(HANG, async {
            let status = self.child.wait().await.unwrap();
            while self.stdout.changed().await.is_ok() {}
            while self.stderr.changed().await.is_ok() {}
            status.code()
        });
        let code = ended.await.unwrap_or_else(|_| panic!("it hangs, having said:\n{}", self.log()));
        Output { code, stdout: self.stdout.borrow().clone(), stderr: self.log() }
    }
}

impl Output {
    #[track_caller]
    pub fn exited(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stdout:\n{}stderr:\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn said(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in:\n{}", self.stderr);
        self
    }

    /// Checks that it said one line, with all these parts.
    #[track_caller]
    pub fn said_only(self, parts: &[&str]) -> Self {
        assert_eq!(self.stderr.lines().count(), 1, "{}", self.stderr);
        parts.iter().fold(self, |output, part| output.said(part))
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}
