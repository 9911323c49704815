//! Every operation of the API. Each is added to the router and to the OpenAPI document in one step.

mod dead_letters;
mod domains;
mod lookup;
mod pools;
mod schedules;
pub(crate) mod task_headers;
mod tasks;

use std::sync::Arc;

use axum::{Json, http::StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tds_wire::{Action, DomainName, Name, Priority, Route};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    Api, names,
    problem::{Problem, Result},
    sign_in::Caller,
};

type Routes = OpenApiRouter<Arc<Api>>;

pub(crate) fn all() -> Routes {
    let parts = [
        tasks::routes(),
        lookup::routes(),
        pools::routes(),
        dead_letters::routes(),
        domains::routes(),
        schedules::routes(),
    ];
    parts.into_iter().fold(Routes::new().routes(routes!(user)), Routes::merge)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct InPool {
    #[param(schema_with = names::pool_schema)]
    pool: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct OnlyDomain {
    #[param(schema_with = names::only_domain_schema)]
    domain: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct InDomain {
    #[param(schema_with = names::pool_schema)]
    pool: String,
    #[param(schema_with = names::domain_schema)]
    domain: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct WithId {
    #[param(schema_with = names::id_schema)]
    id: String,
}

impl InDomain {
    fn read(&self) -> Result<(Name, DomainName)> {
        let (pool, domain) = (names::pool(&self.pool)?, names::domain(&self.domain)?);
        let action = Action::Submit(Priority::Default);
        let route = Route { domain, pool, action };
        route.to_key().map_err(Problem::missing)?;
        Ok((route.pool, route.domain))
    }
}

/// What came of a change to what the broker stores.
#[derive(Serialize, ToSchema)]
struct Changed {
    /// It is false if all was already so.
    changed: bool,
    /// It is false if the change names a pool that does not exist yet, and may be misspelt.
    pool_exists: bool,
}

impl From<tds_client::Changed> for Changed {
    fn from(tds_client::Changed { changed, unknown_pools }: tds_client::Changed) -> Self {
        Self { changed: changed > 0, pool_exists: unknown_pools.is_empty() }
    }
}

/// A change travels as one flat object, in which such a key of the body would rival the URL's.
fn refuse_keys(body: &Map<String, Value>, keys: &[&str]) -> Result<()> {
    keys.iter().find(|key| body.contains_key(**key)).map_or(Ok(()), |key| {
        Err(Problem::new(StatusCode::CONFLICT, format!("the body may not have the key {key}")))
    })
}

#[derive(Serialize, ToSchema)]
struct User {
    /// The RabbitMQ user.
    user: String,
}

/// Check the user and password
#[utoipa::path(get, path = "/user", responses((status = OK, description = "RabbitMQ lets the user in.", body = User)))]
async fn user(Caller(login): Caller) -> Json<User> {
    Json(User { user: login.user.clone() })
}
