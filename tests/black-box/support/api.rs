//! Calls any RPC by its name, with JSON for its request and its replies.

use std::collections::HashMap;
use std::sync::LazyLock;

use belay_client::{Token, request_id};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, MethodDescriptor, SerializeOptions};
use serde_json::Value;
use tonic::client::Grpc;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::service::Interceptor;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status, Streaming};

use super::deployment::Deployment;
use super::in_time;
use super::platform::archive;

/// Every RPC of every package.
pub static METHODS: LazyLock<Vec<MethodDescriptor>> = LazyLock::new(|| {
    let pool = DescriptorPool::decode(belay_api::DESCRIPTORS).unwrap();
    pool.services().flat_map(|service| service.methods().collect::<Vec<_>>()).collect()
});

/// The RPC called `Method`, or `Service.Method` where two share a name.
pub fn method(name: &str) -> &'static MethodDescriptor {
    let end = format!(".{name}");
    let found: Vec<_> = METHODS.iter().filter(|method| method.full_name().ends_with(&end)).collect();
    assert_eq!(found.len(), 1, "{name} must name one RPC");
    found[0]
}

/// The string at a JSON pointer.
#[track_caller]
pub fn text(reply: &Value, pointer: &str) -> String {
    reply.pointer(pointer).and_then(Value::as_str).unwrap_or_else(|| panic!("no {pointer} in {reply}")).into()
}

/// A client of all the services, with one token or none.
#[derive(Clone)]
pub struct Api {
    channels: HashMap<String, Channel>,
    token: Option<Token>,
}

impl Api {
    /// A client with no token.
    pub fn of(deployment: &Deployment) -> Self {
        let channels = deployment.services.iter().map(|service| {
            let endpoint = Endpoint::from_shared(service.address.to_string()).unwrap();
            (format!("belay.{}.v1", service.name), endpoint.connect_lazy())
        });
        Self { channels: channels.collect(), token: None }
    }

    pub fn with(&self, token: &str) -> Self {
        Self { token: Some(Token::new(token).unwrap()), ..self.clone() }
    }

    /// The same caller, naming a company as an instance admin does.
    pub fn within(&self, company: &str) -> Self {
        Self { token: self.token.clone().map(|token| token.for_company(company).unwrap()), ..self.clone() }
    }

    /// Sends one message. A missing `request_id` is made up. A `tar` is an object of files, or a string of raw bytes.
    pub async fn open(&self, name: &str, request: Value) -> Result<Replies, Status> {
        let method = method(name);
        let service = method.parent_service();
        let head = self.token.clone().map_or_else(|| Request::new(()), |mut it| it.call(Request::new(())).unwrap());
        let request = head.map(|()| tokio_stream::iter([message(method.input(), request)]));
        let path = format!("/{}/{}", service.full_name(), method.name()).parse().unwrap();
        let mut client = Grpc::new(self.channels[service.package_name()].clone());
        client.ready().await.unwrap();
        let replies = in_time(name, client.streaming(request, path, Dynamic(method.output()))).await?;
        Ok(Replies(replies.into_inner()))
    }

    /// The only reply, or a stream's first.
    pub async fn try_call(&self, name: &str, request: Value) -> Result<Value, Status> {
        let mut replies = self.open(name, request).await?;
        let first = replies.next().await?;
        if !method(name).is_server_streaming() {
            replies.0.trailers().await?;
        }
        Ok(first)
    }

    pub async fn call(&self, name: &str, request: Value) -> Value {
        self.try_call(name, request).await.unwrap_or_else(|status| panic!("{name} was refused: {status}"))
    }
}

pub struct Replies(Streaming<DynamicMessage>);

impl Replies {
    pub async fn next(&mut self) -> Result<Value, Status> {
        let reply = in_time("a reply", self.0.message()).await?.expect("the replies ended");
        let options = SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false);
        Ok(reply.serialize_with_options(serde_json::value::Serializer, &options).unwrap())
    }
}

fn message(kind: MessageDescriptor, mut request: Value) -> DynamicMessage {
    let fields = request.as_object_mut().expect("a request is an object");
    if kind.get_field_by_name("request_id").is_some() {
        fields.entry("request_id").or_insert_with(|| request_id().into());
    }
    let tar = fields.remove("tar").map(|tar| match tar {
        Value::Object(files) => {
            archive(&files.iter().map(|(path, text)| (path.as_str(), text.as_str().unwrap())).collect::<Vec<_>>())
        }
        raw => raw.as_str().unwrap().into(),
    });
    let message = DynamicMessage::deserialize(kind.clone(), request);
    let mut message = message.unwrap_or_else(|error| panic!("that is no {}: {error}", kind.name()));
    if let Some(tar) = tar {
        message.set_field_by_name("tar", prost_reflect::Value::Bytes(tar.into()));
    }
    message
}

/// Encodes any message, and decodes those of one type.
#[derive(Clone)]
struct Dynamic(MessageDescriptor);

impl Codec for Dynamic {
    type Encode = DynamicMessage;
    type Decode = DynamicMessage;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        self.clone()
    }

    fn decoder(&mut self) -> Self {
        self.clone()
    }
}

impl Encoder for Dynamic {
    type Item = DynamicMessage;
    type Error = Status;

    fn encode(&mut self, message: DynamicMessage, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        message.encode(buffer).map_err(|error| Status::internal(error.to_string()))
    }
}

impl Decoder for Dynamic {
    type Item = DynamicMessage;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<DynamicMessage>, Status> {
        DynamicMessage::decode(self.0.clone(), buffer).map(Some).map_err(|error| Status::internal(error.to_string()))
    }
}
