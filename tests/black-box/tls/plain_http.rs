//! Plain HTTP on the port that serves gRPC.

use axum::body::{Body, to_bytes};
use axum::http::{Request, Response, StatusCode};
use axum::routing::get;
use belay_client::Address;
use belay_service::server::{Listener, Server};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio_rustls::rustls::version::TLS13;
use tokio_util::either::Either;

use super::pki::{Authority, Mount, Pems, handshake, tcp};

async fn send(address: &Address, tls: Option<&Pems>, protocol: &str, request: Request<Body>) -> Response<Body> {
    let socket = TokioIo::new(match tls {
        None => Either::Left(tcp(address).await),
        Some(pems) => {
            let stream = handshake(&pems.client(&TLS13, protocol), address).await.unwrap();
            assert_eq!(stream.get_ref().1.alpn_protocol(), Some(protocol.as_bytes()));
            Either::Right(stream)
        }
    });
    let reply = if protocol == "h2" {
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), socket).await.unwrap();
        tokio::spawn(connection);
        sender.send_request(request).await
    } else {
        let (mut sender, connection) = http1::handshake(socket).await.unwrap();
        tokio::spawn(connection);
        sender.send_request(request).await
    };
    reply.unwrap().map(Body::new)
}

#[tokio::test]
async fn a_get_is_served_beside_grpc_in_both_versions_with_and_without_tls() {
    let pems = Authority::new("ours").issue();
    let mount = Mount::new(&pems);
    for tls in [None, Some(&pems)] {
        let mut server = Server::default();
        server.add_http(axum::Router::new().route("/.well-known/keys", get(async || "the keys")));
        let (listener, address) = Listener::bind("127.0.0.1:0", tls.is_some()).await.unwrap();
        tokio::spawn(server.serve(listener, tls.map(|_| mount.tls().server().unwrap()), Default::default()));

        for protocol in ["http/1.1", "h2"] {
            let get = |path| Request::get(format!("{address}{path}")).body(Body::empty()).unwrap();
            let found = send(&address, tls, protocol, get("/.well-known/keys")).await;
            assert_eq!(found.status(), StatusCode::OK);
            assert_eq!(to_bytes(found.into_body(), 100).await.unwrap(), "the keys");
            assert_eq!(send(&address, tls, protocol, get("/other")).await.status(), StatusCode::NOT_FOUND);
        }
        for method in ["no.Service/Call", "grpc.health.v1.Health/NoCall"] {
            let call = Request::post(format!("{address}/{method}")).header("content-type", "application/grpc");
            let reply = send(&address, tls, "h2", call.body(Body::empty()).unwrap()).await;
            assert_eq!(tonic::Status::from_header_map(reply.headers()).unwrap().code(), tonic::Code::Unimplemented);
        }
    }
}
