//! The SDK over gRPC.

use futures::{StreamExt, stream::BoxStream};
use jiff::Timestamp;
use tonic::{Request, Response, Status, Streaming};

use crate::{
    Sidecar,
    changes::Change,
    proto::{Duration, Empty, GameServer, KeyValue, sdk_server::Sdk},
};

type Reply<T = Empty> = Result<Response<T>, Status>;

impl Sidecar {
    fn accept(&self, change: Change) -> Reply {
        self.submit(change).map(|()| Response::new(Empty {}))
    }
}

#[tonic::async_trait]
impl Sdk for Sidecar {
    type WatchGameServerStream = BoxStream<'static, Result<GameServer, Status>>;

    async fn ready(&self, _: Request<Empty>) -> Reply {
        self.accept(Change::Ready)
    }

    async fn allocate(&self, _: Request<Empty>) -> Reply {
        self.accept(Change::Allocate { at: Timestamp::now() })
    }

    async fn shutdown(&self, _: Request<Empty>) -> Reply {
        self.accept(Change::Shutdown)
    }

    async fn reserve(&self, request: Request<Duration>) -> Reply {
        self.accept(Change::reserve(request.get_ref().seconds, Timestamp::now()))
    }

    async fn set_label(&self, request: Request<KeyValue>) -> Reply {
        self.accept(Change::label(request.into_inner())?)
    }

    async fn set_annotation(&self, request: Request<KeyValue>) -> Reply {
        self.accept(Change::annotation(request.into_inner())?)
    }

    async fn health(&self, mut request: Request<Streaming<Empty>>) -> Reply {
        while request.get_mut().message().await?.is_some() {
            self.pulse().ping();
        }
        Ok(Response::new(Empty {}))
    }

    async fn get_game_server(&self, _: Request<Empty>) -> Reply<GameServer> {
        Ok(Response::new(self.server().await))
    }

    async fn watch_game_server(&self, _: Request<Empty>) -> Reply<Self::WatchGameServerStream> {
        Ok(Response::new(self.changes().map(Ok).boxed()))
    }
}
