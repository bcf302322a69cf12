//! A proxy in front of a bucket, which counts requests and fails as a test tells it to.

use std::collections::{HashMap, VecDeque};
use std::io;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::bucket::Bucket;

/// Only file data makes a request or a reply this long.
const LARGE: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verb {
    List,
    Get,
    Put,
    Delete,
}

/// What happens to one request.
#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    /// It gets this status, and does not reach the bucket.
    Status(u16),
    /// The bucket does it, and the connection is reset in place of the reply.
    Reset,
    /// The connection ends before the reply's last byte.
    CutShort,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mode {
    #[default]
    Up,
    /// Every connection is reset.
    Down,
    /// File data waits, in either direction, until the mode is changed.
    Holding,
}

#[derive(Default)]
struct State {
    mode: Mode,
    mishaps: HashMap<Verb, VecDeque<Mishap>>,
    requests: Vec<Verb>,
    held: usize,
    open: usize,
    most_open: usize,
}

#[derive(Clone)]
pub struct Gateway {
    endpoint: String,
    bucket: String,
    state: watch::Sender<State>,
}

impl Gateway {
    pub async fn start(bucket: &Bucket) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let gateway = Self { endpoint, bucket: bucket.endpoint.clone(), state: watch::Sender::default() };
        let serving = gateway.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serving.clone().serve(client));
            }
        });
        gateway
    }

    /// The workspace service's settings for the bucket behind it.
    pub fn settings(&self, bucket: &Bucket) -> String {
        bucket.settings().replace(&bucket.endpoint, &self.endpoint)
    }

    pub fn set(&self, mode: Mode) {
        self.state.send_modify(|state| state.mode = mode);
    }

    /// Gives each of the next requests of one kind a mishap.
    pub fn plan(&self, verb: Verb, mishaps: &[Mishap]) {
        self.state.send_modify(|state| state.mishaps.entry(verb).or_default().extend(mishaps));
    }

    pub fn mishaps_left(&self) -> usize {
        self.state.borrow().mishaps.values().map(VecDeque::len).sum()
    }

    /// Ends every fault, and counts afresh.
    pub fn reset(&self) {
        self.state.send_modify(|state| *state = State { held: state.held, open: state.open, ..State::default() });
    }

    pub fn requests(&self, verb: Verb) -> usize {
        self.state.borrow().requests.iter().filter(|made| **made == verb).count()
    }

    pub fn most_at_once(&self) -> usize {
        self.state.borrow().most_open
    }

    /// Waits until this many requests are held at once.
    pub async fn holds(&self, count: usize) {
        let mut state = self.state.subscribe();
        super::in_time(&format!("{count} transfers"), state.wait_for(|state| state.held >= count)).await.unwrap();
    }

    /// One request to a connection.
    async fn serve(self, mut client: TcpStream) -> io::Result<()> {
        let (verb, request) = read_request(&mut client).await?;
        let mut mishap = None;
        self.state.send_modify(|state| {
            state.requests.push(verb);
            state.open += 1;
            state.most_open = state.most_open.max(state.open);
            mishap = state.mishaps.entry(verb).or_default().pop_front();
        });
        let reply = match mishap {
            Some(Mishap::Status(code)) => {
                Ok(format!("HTTP/1.1 {code} No\r\ncontent-length: 0\r\nconnection: close\r\n\r\n").into_bytes())
            }
            Some(Mishap::Reset | Mishap::CutShort) | None => self.pass_on(&request).await,
        };
        // Before the reply, on which the client may begin its next request.
        self.state.send_modify(|state| state.open -= 1);
        match (reply, mishap) {
            (Err(_), _) | (_, Some(Mishap::Reset)) => client.set_zero_linger(),
            (Ok(reply), Some(Mishap::CutShort)) => client.write_all(&reply[..reply.len() - 1]).await,
            (Ok(reply), Some(Mishap::Status(_)) | None) => client.write_all(&reply).await,
        }
    }

    async fn pass_on(&self, request: &[u8]) -> io::Result<Vec<u8>> {
        self.admit(request).await?;
        let mut bucket = TcpStream::connect(self.bucket.trim_start_matches("http://")).await?;
        bucket.write_all(request).await?;
        let reply = read_reply(bucket).await?;
        self.admit(&reply).await.map(|()| reply)
    }

    async fn admit(&self, message: &[u8]) -> io::Result<()> {
        if message.len() >= LARGE {
            self.state.send_modify(|state| state.held += 1);
            let _ = self.state.subscribe().wait_for(|state| state.mode != Mode::Holding).await;
            self.state.send_modify(|state| state.held -= 1);
        }
        if self.state.borrow().mode == Mode::Down { Err(io::ErrorKind::ConnectionReset.into()) } else { Ok(()) }
    }
}

/// A message's head, and the length that it gives its body.
async fn read_head(from: &mut (impl AsyncBufRead + Unpin)) -> io::Result<(String, Option<u64>)> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if from.read_line(&mut head).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let length = head.to_lowercase().lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    Ok((head, length))
}

/// The request as it was signed, with one more header that has the bucket close the connection after its reply.
async fn read_request(client: &mut TcpStream) -> io::Result<(Verb, Vec<u8>)> {
    let mut client = BufReader::new(client);
    let (head, length) = read_head(&mut client).await?;
    let verb = match head.split(' ').next().unwrap() {
        "GET" if head.contains("list-type=") => Verb::List,
        "GET" => Verb::Get,
        "PUT" => Verb::Put,
        "DELETE" => Verb::Delete,
        other => panic!("doc/store.md does not say that a store needs {other}"),
    };
    let mut request = head.replacen("\r\n", "\r\nconnection: close\r\n", 1).into_bytes();
    let body = request.len();
    request.resize(body + length.unwrap_or(0) as usize, 0);
    client.read_exact(&mut request[body..]).await?;
    Ok((verb, request))
}

/// The reply itself says where it ends, since SeaweedFS may leave the connection open after any.
async fn read_reply(bucket: TcpStream) -> io::Result<Vec<u8>> {
    let mut bucket = BufReader::new(bucket);
    let (head, length) = read_head(&mut bucket).await?;
    let is_chunked = head.to_lowercase().contains("transfer-encoding: chunked");
    let mut reply = head.into_bytes();
    if is_chunked {
        // Only listings are, and they are text.
        while !reply.ends_with(b"\r\n0\r\n\r\n") && bucket.read_until(b'\n', &mut reply).await? > 0 {}
    } else {
        bucket.take(length.unwrap_or(0)).read_to_end(&mut reply).await?;
    }
    Ok(reply)
}
