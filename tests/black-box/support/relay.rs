//! A proxy in front of PostgreSQL. Its address outlasts a restart of the server, and it can swallow notifications.

use std::io;
use std::path::{Path, PathBuf};

use sqlx::postgres::PgConnectOptions;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;

const PORT: u16 = 5432;
/// The type of a NotificationResponse message.
const NOTIFICATION: u8 = b'A';

#[derive(Default)]
struct State {
    server: PathBuf,
    deaf: bool,
    swallowed: usize,
}

#[derive(Clone)]
pub struct Relay {
    directory: PathBuf,
    state: watch::Sender<State>,
}

fn socket(directory: &Path, port: u16) -> PathBuf {
    directory.join(format!(".s.PGSQL.{port}"))
}

impl Relay {
    pub fn start(directory: PathBuf, url: &str) -> Self {
        let listener = UnixListener::bind(socket(&directory, PORT)).unwrap();
        let relay = Self { directory, state: watch::Sender::default() };
        relay.lead_to(url);
        let serving = relay.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serving.clone().pass_on(client));
            }
        });
        relay
    }

    pub fn url(&self, role: &str) -> String {
        format!("postgres://{role}@localhost:{PORT}/postgres?host={}&sslmode=disable", self.directory.display())
    }

    pub fn lead_to(&self, url: &str) {
        let options: PgConnectOptions = url.parse().unwrap();
        self.state.send_modify(|state| state.server = socket(options.get_socket().unwrap(), options.get_port()));
    }

    /// From now on it keeps every connection open, and passes on all but notifications.
    pub fn go_deaf(&self) {
        self.state.send_modify(|state| state.deaf = true);
    }

    pub fn hear(&self) {
        self.state.send_modify(|state| state.deaf = false);
    }

    pub fn swallowed(&self) -> usize {
        self.state.borrow().swallowed
    }

    async fn pass_on(self, client: UnixStream) -> io::Result<()> {
        let server = self.state.borrow().server.clone();
        let (from_server, mut to_server) = UnixStream::connect(server).await?.into_split();
        let (mut from_client, mut to_client) = client.into_split();
        let mut from_server = BufReader::new(from_server);
        let replies = async {
            loop {
                let (kind, length) = (from_server.read_u8().await?, from_server.read_u32().await?);
                let mut body = vec![0; length as usize - 4];
                from_server.read_exact(&mut body).await?;
                if kind == NOTIFICATION && self.state.borrow().deaf {
                    self.state.send_modify(|state| state.swallowed += 1);
                } else {
                    to_client.write_all(&[&[kind][..], &length.to_be_bytes(), &body].concat()).await?;
                }
            }
        };
        tokio::select! {
            ended = replies => ended,
            ended = tokio::io::copy(&mut from_client, &mut to_server) => ended.map(drop),
        }
    }
}
