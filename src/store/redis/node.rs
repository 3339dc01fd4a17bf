//! One Redis server, reached over pipelined connections that are replaced whenever they fail.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use arc_swap::ArcSwapOption;
use redis::{
    AsyncConnectionConfig, Cmd, FromRedisValue, Pipeline, RedisConnectionInfo, ServerError, Value,
    aio::MultiplexedConnection,
};
use rustls::ClientConfig;
use tokio::{
    sync::Mutex,
    time::{Instant, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use super::confirm::{Confirmer, Write};
use crate::{net::Address, store::Error};

/// How to log in to any server of one kind.
pub struct Login {
    pub info: RedisConnectionInfo,
    pub tls: Option<Arc<ClientConfig>>,
    pub timeout: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Direct,
    /// To a node that is still importing the key's slot.
    Asking,
}

pub struct Node {
    pub address: Address,
    login: Arc<Login>,
    link: ArcSwapOption<Link>,
    /// Held while dialling. Keeps when and why the last dial failed.
    dial: Mutex<Option<(Instant, String)>>,
    confirmer: OnceLock<Confirmer>,
    /// Large values take turns on a connection of their own, where they hold nothing else up.
    for_large: OnceLock<Box<Mutex<Node>>>,
    /// Renewals have another, so that a flood of replays cannot cost a call its lease.
    for_urgent: OnceLock<Box<Node>>,
}

struct Link {
    connection: MultiplexedConnection,
    driver: AbortOnDropHandle<()>,
}

impl Node {
    pub fn new(address: Address, login: Arc<Login>) -> Self {
        let (link, dial, confirmer, for_large, for_urgent) = Default::default();
        Self { address, login, link, dial, confirmer, for_large, for_urgent }
    }

    fn twin(&self) -> Self {
        Self::new(self.address.clone(), self.login.clone())
    }

    /// Waits for `limit` at most for its turn, and for `limit` again for the reply.
    pub async fn send_large(
        &self,
        command: &Cmd,
        route: Route,
        limit: Duration,
    ) -> Result<Value, Error> {
        let turn = self.for_large.get_or_init(|| Box::new(Mutex::new(self.twin()))).lock();
        let busy = |_| Error::NotApplied(self.says("is busy with other large values"));
        let twin = timeout_at(Instant::now() + limit, turn).await.map_err(busy)?;
        twin.send_as_twin(command, route, Instant::now() + limit).await
    }

    pub async fn send_urgent(
        &self,
        command: &Cmd,
        route: Route,
        deadline: Instant,
    ) -> Result<Value, Error> {
        self.for_urgent
            .get_or_init(|| Box::new(self.twin()))
            .send_as_twin(command, route, deadline)
            .await
    }

    /// A twin must itself let go of a server that is no longer the primary.
    async fn send_as_twin(
        &self,
        command: &Cmd,
        route: Route,
        deadline: Instant,
    ) -> Result<Value, Error> {
        match self.send(command, route, deadline).await? {
            Value::ServerError(refusal) if is_outdated(&refusal) => Err(self.refused(&refusal)),
            reply => Ok(reply),
        }
    }

    /// An error from the server comes back as a value.
    pub async fn send(
        &self,
        command: &Cmd,
        route: Route,
        deadline: Instant,
    ) -> Result<Value, Error> {
        if route == Route::Asking {
            let mut pipeline = redis::pipe();
            pipeline.cmd("ASKING").add_command(command.clone());
            let replies = Box::pin(self.send_all(&pipeline, deadline)).await?;
            return Ok(replies.into_iter().last().unwrap_or(Value::Nil));
        }
        let link = self.link(deadline).await?;
        let mut connection = link.connection.clone();
        self.outcome(&link, timeout_at(deadline, connection.send_packed_command(command)).await)
    }

    pub async fn send_all(
        &self,
        pipeline: &Pipeline,
        deadline: Instant,
    ) -> Result<Vec<Value>, Error> {
        let link = self.link(deadline).await?;
        let mut connection = link.connection.clone();
        let replies = connection.send_packed_commands(pipeline, 0, pipeline.len());
        self.outcome(&link, timeout_at(deadline, replies).await)
    }

    /// Sends a command that is about no single key.
    pub async fn query<T: FromRedisValue>(&self, command: Cmd) -> Result<T, Error> {
        match self.send(&command, Route::Direct, Instant::now() + self.login.timeout).await? {
            Value::ServerError(refusal) => Err(self.refused(&refusal)),
            value => T::from_redis_value(value)
                .map_err(|_| Error::NotApplied(self.says("gave an unexpected reply"))),
        }
    }

    /// Returns once `replicas` have `write`.
    pub async fn confirm(
        &self,
        write: Write,
        replicas: usize,
        deadline: Instant,
    ) -> Result<(), Error> {
        // WAIT blocks its connection, so it gets one of its own.

        let confirmer = self
            .confirmer
            .get_or_init(|| Confirmer::start(self.twin(), replicas, self.login.timeout));
        let confirmed = timeout_at(deadline, confirmer.confirm(write)).await;
        let late = || Err(self.says("did not confirm a write in time"));
        confirmed.unwrap_or_else(|_| late()).map_err(Error::InDoubt)
    }

    /// Every script writes once, as its last step, so one that failed has changed nothing.
    pub fn refused(&self, refusal: &ServerError) -> Error {
        if is_outdated(refusal) {
            self.link.store(None);
        }
        let advice = match refusal.code() {
            "MOVED" => "; for a cluster, start the URL with redis+cluster://",
            _ => "",
        };
        // An unknown command is echoed with its arguments, which may hold a response.
        let details = refusal.details().unwrap_or_default().split(", with args").next();
        let (code, details) = (refusal.code(), details.unwrap_or_default());
        Error::NotApplied(self.says(&format!("refused: {code} {details}{advice}")))
    }

    /// A server that this one names. An empty host stands for its own.
    pub fn neighbour(&self, host: &str, port: u16) -> Address {
        match (&self.address, host) {
            (Address::Tcp { host, .. }, "" | "?") => Address::Tcp { host: host.clone(), port },
            _ => Address::Tcp { host: host.into(), port },
        }
    }

    pub fn says(&self, what: &str) -> String {
        format!("Redis at {} {what}", self.address)
    }

    /// A connection that is silent for too long is as dead as one that broke.
    fn outcome<T, E>(
        &self,
        link: &Arc<Link>,
        sent: Result<redis::RedisResult<T>, E>,
    ) -> Result<T, Error> {
        let what = match sent {
            Ok(Ok(reply)) => return Ok(reply),
            Ok(Err(error)) => format!("broke the connection: {error}"),
            Err(_) => "did not answer in time".into(),
        };
        self.link.compare_and_swap(link, None);
        Err(Error::InDoubt(self.says(&what)))
    }

    async fn link(&self, deadline: Instant) -> Result<Arc<Link>, Error> {
        if let Some(link) = self.live_link() {
            return Ok(link);
        }
        let dialled = Box::pin(timeout_at(deadline, self.redial())).await;
        let dialled = dialled.unwrap_or_else(|_| Err("no answer in time".into()));
        dialled
            .map_err(|cause| Error::NotApplied(self.says(&format!("cannot be reached: {cause}"))))
    }

    fn live_link(&self) -> Option<Arc<Link>> {
        self.link.load_full().filter(|link| !link.driver.is_finished())
    }

    /// One dial at a time. Those who waited for it share its outcome.
    async fn redial(&self) -> Result<Arc<Link>, String> {
        let asked = Instant::now();
        let mut last_failure = self.dial.lock().await;
        match (self.live_link(), &*last_failure) {
            (Some(link), _) => return Ok(link),
            (None, Some((at, cause))) if *at > asked => return Err(cause.clone()),
            (None, _) => {}
        }
        let link = self.connect().await;
        *last_failure = link.as_ref().err().map(|cause| (Instant::now(), cause.clone()));
        self.link.store(link.as_ref().ok().cloned());
        link
    }

    async fn connect(&self) -> Result<Arc<Link>, String> {
        let stream = self.address.connect(self.login.tls.as_ref()).await;
        let stream = stream.map_err(|error| error.to_string())?.io;
        let config = AsyncConnectionConfig::new()
            .set_response_timeout(None)
            .set_connection_timeout(None)
            .set_pipeline_buffer_size(4096);
        let connected = MultiplexedConnection::new_with_config(&self.login.info, stream, config);
        let (connection, driver) = connected.await.map_err(|error| error.to_string())?;
        Ok(Arc::new(Link { connection, driver: AbortOnDropHandle::new(tokio::spawn(driver)) }))
    }
}

/// Whether to dial again: the same name may lead to the new primary by now.
fn is_outdated(refusal: &ServerError) -> bool {
    matches!(refusal.code(), "READONLY" | "MASTERDOWN" | "NOAUTH")
}
