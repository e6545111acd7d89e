//! Makes the router and the OpenAPI description from one list of handlers.
//!
//! Invariant: a route exists only if it is described. The router is built from the paths and methods of the
//! description, and nothing else adds to it. A handler's name, in camel case, is its operation's id.

use std::sync::Arc;

use axum::Router;
use axum::http::Method;
use axum::routing::{MethodFilter, MethodRouter};
use serde_json::{Map, Value, json};

use super::Node;
use super::registry::MEDIA_TYPE;

const SCHEMAS: &str = "#/components/schemas/";

pub(super) struct Handler {
    pub name: &'static str,
    pub tag: &'static str,
    pub serve: fn(MethodFilter) -> MethodRouter<Arc<Node>>,
}

/// Handlers that fail in the same form, and what `utoipa` says of them.
pub(super) struct Api {
    generated: Value,
    handlers: Vec<Handler>,
}

macro_rules! api {
    (error: $error:ident, $($tag:literal: [$($module:ident::$handler:ident),*]),*) => {{
        #[derive(utoipa::OpenApi)]
        #[openapi(paths($($($module::$handler,)*)*), components(schemas($error)))]
        struct Described;

        let handlers = vec![$($($crate::http::openapi::Handler {
            name: stringify!($handler),
            tag: $tag,
            serve: |method| axum::routing::on(method, $module::$handler),
        },)*)*];
        $crate::http::openapi::Api::new(&<Described as utoipa::OpenApi>::openapi(), handlers)
    }};
}
pub(super) use api;

/// One method of one path.
struct Operation<'a> {
    path: &'a str,
    method: &'a str,
    generated: &'a Value,
    handler: &'a Handler,
}

impl Api {
    pub fn new(generated: &utoipa::openapi::OpenApi, handlers: Vec<Handler>) -> Self {
        let text = generated.to_json().unwrap_or_default();
        Self { generated: serde_json::from_str(&text).unwrap_or_default(), handlers }
    }

    pub fn router(&self) -> Router<Arc<Node>> {
        let mut router = Router::new();
        for Operation { path, method, handler, .. } in self.operations() {
            if let Ok(method) = method.to_ascii_uppercase().parse::<Method>()
                && let Ok(filter) = MethodFilter::try_from(method)
            {
                router = router.route(path, (handler.serve)(filter));
            }
        }
        router
    }

    fn operations(&self) -> Vec<Operation<'_>> {
        let mut operations = Vec::new();
        for (path, methods) in entries(&self.generated["paths"]) {
            for (method, generated) in entries(methods) {
                let handler = self.handlers.iter().find(|handler| generated["operationId"] == handler.name);
                operations.extend(handler.map(|handler| Operation { path, method, generated, handler }));
            }
        }
        operations
    }
}

pub(super) fn describe(admin: Api, registry: Api) -> Value {
    let mut paths = json!({});
    for operation in admin.operations() {
        paths[operation.path][operation.method] = operation.describe("Error");
    }
    for operation in registry.operations() {
        let mut described = operation.describe("RegistryError");
        set_media_type(&mut described, MEDIA_TYPE);
        paths[operation.path][operation.method] = described;
    }
    let schemas = [&admin, &registry].into_iter().flat_map(|api| entries(&api.generated["components"]["schemas"]));
    let schemas = flatten_all(&schemas.map(|(name, schema)| (name.clone(), schema.clone())).collect());
    let content = |name: &str| json!({ "schema": { "$ref": format!("{SCHEMAS}{name}") } });
    let mut description = json!({
        "openapi": "3.1.0",
        "info": {
            "title": "logweir",
            "version": "1",
            "description": "The routes on the `admin` address. Once there are users, all but the health routes need a \
                            login. A change that another site's page sends is refused with 403.",
        },
        "security": [{}, { "basic": [] }, { "certificate": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": {
                "basic": { "type": "http", "scheme": "basic" },
                "certificate": { "type": "mutualTLS" },
            },
            "responses": {
                "Error": {
                    "description": "An error. 401 is a missing login, 403 a missing permission, and after 503 trying \
                                    again will help.",
                    "content": { "application/json": content("Error") },
                },
                "RegistryError": {
                    "description": "An error, in the form of Confluent's registry.",
                    "content": { MEDIA_TYPE: content("RegistryError"), "application/json": content("Error") },
                },
            },
            "schemas": schemas,
        },
    });
    drop_unused_schemas(&mut description);
    description
}

impl Operation<'_> {
    /// Adds what all operations have in common. `error` names the response that stands for every failure.
    fn describe(&self, error: &str) -> Value {
        let mut described = self.generated.clone();
        described["operationId"] = camel_case(self.handler.name).into();
        described["tags"] = json!([self.handler.tag]);
        described["summary"] = self.generated["summary"].as_str().map(|text| text.replace('\n', " ")).into();
        described["responses"]["200"]["description"] = "OK".into();
        described["responses"]["default"] = json!({ "$ref": format!("#/components/responses/{error}") });
        let parameters = self.parameters();
        if !parameters.is_empty() {
            described["parameters"] = parameters.into();
        }
        described
    }

    /// A part of the path is text, unless the handler says otherwise.
    fn parameters(&self) -> Vec<Value> {
        let declared = self.generated["parameters"].as_array().map_or(&[][..], Vec::as_slice);
        let names = self.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let in_path = names.map(|name| match declared.iter().find(|parameter| parameter["name"] == name) {
            Some(parameter) => parameter.clone(),
            None => json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } }),
        });
        in_path.chain(declared.iter().filter(|parameter| parameter["in"] != "path").cloned()).collect()
    }
}

fn set_media_type(operation: &mut Value, media_type: &str) {
    for place in ["/requestBody/content", "/responses/200/content"] {
        if let Some(content) = operation.pointer_mut(place) {
            let body = entries(content).next().map(|(_, body)| body.clone());
            *content = json!({ media_type: body });
        }
    }
}

/// A `#[serde(flatten)]` field is generated as an `allOf`. Its JSON is one object, and so is described as one.
fn flatten_all(schemas: &Map<String, Value>) -> Map<String, Value> {
    let flatten = |schema: &Value| {
        let Some(parts) = schema["allOf"].as_array() else { return schema.clone() };
        let mut properties = Map::new();
        let mut required = Vec::new();
        for part in parts {
            let named = part["$ref"].as_str().and_then(|name| schemas.get(name.strip_prefix(SCHEMAS)?));
            let part = named.unwrap_or(part);
            properties.extend(entries(&part["properties"]).map(|(key, value)| (key.clone(), value.clone())));
            required.extend(part["required"].as_array().into_iter().flatten().cloned());
        }
        json!({ "type": "object", "required": required, "properties": properties })
    };
    schemas.iter().map(|(name, schema)| (name.clone(), flatten(schema))).collect()
}

fn drop_unused_schemas(description: &mut Value) {
    let text = description.to_string();
    if let Some(schemas) = description["components"]["schemas"].as_object_mut() {
        schemas.retain(|name, _| text.contains(&format!("\"{SCHEMAS}{name}\"")));
    }
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let mut joined = words.next().unwrap_or_default().to_owned();
    for mut letters in words.map(str::chars) {
        joined.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        joined.extend(letters);
    }
    joined
}
