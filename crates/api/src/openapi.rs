//! What the OpenAPI document says beyond its operations.

use utoipa::{
    PartialSchema, ToSchema,
    openapi::{
        Content, InfoBuilder, OpenApi, Ref, RefOr, Required, ResponseBuilder, SecurityRequirement,
        Server,
        path::{Parameter, ParameterIn},
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};

use crate::problem::Problem;

const SIGN_IN: &str = "rabbitmq_user";
const DESCRIPTION: &str = "Submit tasks to tds, and operate it. Every call acts as the RabbitMQ \
                           user in its Basic authentication, with that user's permissions.";

/// The refusals that any operation can give.
const REFUSALS: [(&str, &str); 7] = [
    ("400", "Something in the request is not valid. Nothing was done."),
    ("401", "The user or password is missing or wrong."),
    ("403", "The user may not do this, or the request comes from another site's page."),
    ("404", "What the request names does not exist."),
    ("429", "This user has too many calls under way, or has had too many failed logins."),
    ("503", "The broker or a dispatcher cannot do it now. It may have been done all the same."),
    ("504", "It is taking long, and goes on."),
];

pub(crate) fn complete(mut document: OpenApi) -> OpenApi {
    let info = InfoBuilder::new().title("tds").version(env!("CARGO_PKG_VERSION"));
    document.info = info.description(Some(DESCRIPTION)).build();
    document.servers = Some(vec![Server::new(crate::PREFIX)]);
    document.security = Some(vec![SecurityRequirement::new(SIGN_IN, [""; 0])]);

    let components = document.components.get_or_insert_default();
    components.add_security_scheme(SIGN_IN, SecurityScheme::Http(Http::new(HttpAuthScheme::Basic)));
    components.schemas.insert(Problem::name().into(), Problem::schema());
    let operations = document.paths.paths.values_mut().flat_map(|path| {
        [&mut path.get, &mut path.put, &mut path.post, &mut path.patch, &mut path.delete]
    });
    for operation in operations.flatten() {
        // utoipa leaves this out for a parameter that brings its own schema.
        for parameter in operation.parameters.iter_mut().flatten() {
            if let RefOr::T(Parameter { parameter_in: ParameterIn::Path, required, .. }) = parameter
            {
                *required = Required::True;
            }
        }
        for (status, meaning) in REFUSALS {
            let body = Content::new(Some(Ref::from_schema_name(Problem::name())));
            let refusal =
                ResponseBuilder::new().description(meaning).content("application/json", body);
            operation.responses.responses.entry(status.into()).or_insert(refusal.into());
        }
    }
    document
}
