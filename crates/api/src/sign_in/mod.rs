//! Who is calling. RabbitMQ alone decides whether a password is right.

pub(crate) mod credentials;
mod logins;
mod loopback;
mod throttle;

use std::{net::SocketAddr, sync::Arc};

use axum::{
    extract::{ConnectInfo, FromRequestParts},
    http::{StatusCode, request::Parts},
};

use self::credentials::Credentials;
pub(crate) use self::logins::Logins;
use crate::{
    Api,
    login::Login,
    problem::{Problem, Result},
};

/// A handler that takes this runs only for a user whom RabbitMQ lets in.
pub(crate) struct Caller(pub(crate) Arc<Login>);

impl FromRequestParts<Arc<Api>> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, api: &Arc<Api>) -> Result<Self> {
        let credentials = Credentials::read(&request.headers)?;
        let Some(ConnectInfo(peer)) = request.extensions.get::<ConnectInfo<SocketAddr>>() else {
            return Err(Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "the peer is unknown"));
        };
        let peer = peer.ip().to_canonical();
        if api.logins.is_loopback_user(&credentials.user) {
            loopback::require(&credentials.user, peer, &request.headers)?;
        }
        api.logins.sign_in(credentials, peer).await.map(Self)
    }
}
