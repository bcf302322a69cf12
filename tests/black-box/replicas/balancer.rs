//! Plays a Kubernetes Service: each new connection goes to the next replica that is ready, and stays there.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use belay_client::Connection;
use tokio::net::{TcpListener, TcpStream};

use crate::support::probes::{Probes, Replica};

#[derive(Clone)]
pub struct Balancer {
    pub address: String,
    /// The next in turn comes first.
    replicas: Arc<Mutex<VecDeque<(String, Probes)>>>,
}

impl Balancer {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let balancer = Self { address: format!("http://{}", listener.local_addr().unwrap()), replicas: Arc::default() };
        let serving = balancer.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serving.clone().pass_on(client));
            }
        });
        balancer
    }

    pub fn add(&self, replica: &Replica) {
        self.replicas.lock().unwrap().push_back((replica.address.clone(), replica.probes.clone()));
    }

    pub fn remove(&self, replica: &Replica) {
        self.replicas.lock().unwrap().retain(|(address, _)| *address != replica.address);
    }

    pub fn connect(&self) -> Connection {
        Connection::new(&self.address.parse().unwrap(), None).unwrap()
    }

    fn take_turn(&self) -> VecDeque<(String, Probes)> {
        let mut replicas = self.replicas.lock().unwrap();
        let (in_order, served) = (replicas.clone(), replicas.pop_front());
        replicas.extend(served);
        in_order
    }

    /// With no replica ready, it hangs up.
    async fn pass_on(self, mut client: TcpStream) -> std::io::Result<()> {
        for (address, probes) in self.take_turn() {
            if let Some((200, _)) = probes.try_get("/readyz").await {
                let mut replica = TcpStream::connect(address).await?;
                client.set_nodelay(true).and(replica.set_nodelay(true))?;
                return tokio::io::copy_bidirectional(&mut client, &mut replica).await.map(drop);
            }
        }
        Ok(())
    }
}
