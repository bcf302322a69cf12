//! A relay between a browser and a console. It counts requests, and can cut the stream while pages still pass.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Traffic {
    pub requests: usize,
    pub streams_asked: usize,
    pub streams_open: usize,
}

#[derive(Clone)]
pub struct Wire {
    pub port: u16,
    traffic: watch::Sender<Traffic>,
    is_cut: watch::Sender<bool>,
}

impl Wire {
    /// `console` is `IP:PORT`.
    pub async fn to(console: &str) -> Self {
        let (listener, console) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), console.to_owned());
        let port = listener.local_addr().unwrap().port();
        let wire = Self { port, traffic: watch::Sender::default(), is_cut: watch::Sender::default() };
        let serving = wire.clone();
        tokio::spawn(async move {
            while let Ok((browser, _)) = listener.accept().await {
                tokio::spawn(serving.clone().pass_on(browser, console.clone()));
            }
        });
        wire
    }

    pub fn traffic(&self) -> Traffic {
        *self.traffic.borrow()
    }

    pub fn cut_streams(&self, is_cut: bool) {
        self.is_cut.send_replace(is_cut);
    }

    async fn pass_on(self, mut browser: TcpStream, console: String) -> io::Result<()> {
        let mut console = TcpStream::connect(console).await?;
        let ((mut from_browser, mut to_browser), (mut from_console, mut to_console)) =
            (browser.split(), console.split());
        let (mut is_stream, mut is_cut, mut bytes) = (false, self.is_cut.subscribe(), vec![0; 1 << 16]);
        let requests = async {
            loop {
                let length = tokio::select! {
                    biased;
                    _ = is_cut.wait_for(|is_cut| *is_cut), if is_stream => return io::Result::Ok(()),
                    read = from_browser.read(&mut bytes) => read?,
                };
                let sent = &bytes[..length];
                if sent.is_empty() {
                    return Ok(());
                }
                let asks_for_stream = sent.starts_with(b"GET /events");
                self.traffic.send_modify(|traffic| {
                    traffic.requests += usize::from(sent.starts_with(b"GET "));
                    traffic.streams_asked += usize::from(asks_for_stream);
                    traffic.streams_open += usize::from(asks_for_stream && !is_stream);
                });
                is_stream |= asks_for_stream;
                if !(is_stream && *is_cut.borrow()) {
                    to_console.write_all(sent).await?;
                }
            }
        };
        let ended = tokio::select! {
            ended = requests => ended,
            ended = tokio::io::copy(&mut from_console, &mut to_browser) => ended.map(drop),
        };
        self.traffic.send_modify(|traffic| traffic.streams_open -= usize::from(is_stream));
        ended
    }
}
