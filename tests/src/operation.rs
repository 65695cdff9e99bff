//! A valid request for each operation, binding and protocol version.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::grpc::field;
use crate::{Binding, Request};

/// Written from the specification, so that the tests do not share the router's own table.
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    pub name: &'static str,
    pub http_method: &'static str,
    /// The HTTP+JSON path, with `{id}` for the task.
    pub path: &'static str,
    /// The JSON-RPC and gRPC methods in A2A 0.3, which cannot list tasks.
    legacy: Option<(&'static str, &'static str)>,
}

/// Where a push notification config points. Nothing is ever sent there.
const WEBHOOK: &str = "https://webhook.invalid/";

impl Operation {
    #[rustfmt::skip]
    pub const ALL: [Self; 11] = {
        const fn row(name: &'static str, http_method: &'static str, path: &'static str, legacy: Option<(&'static str, &'static str)>) -> Operation {
            Operation { name, http_method, path, legacy }
        }
        [
            row("SendMessage", "POST", "/message:send", Some(("message/send", "SendMessage"))),
            row("SendStreamingMessage", "POST", "/message:stream", Some(("message/stream", "SendStreamingMessage"))),
            row("GetTask", "GET", "/tasks/{id}", Some(("tasks/get", "GetTask"))),
            row("ListTasks", "GET", "/tasks", None),
            row("CancelTask", "POST", "/tasks/{id}:cancel", Some(("tasks/cancel", "CancelTask"))),
            row("SubscribeToTask", "POST", "/tasks/{id}:subscribe", Some(("tasks/resubscribe", "TaskSubscription"))),
            row("CreateTaskPushNotificationConfig", "POST", "/tasks/{id}/pushNotificationConfigs", Some(("tasks/pushNotificationConfig/set", "CreateTaskPushNotificationConfig"))),
            row("GetTaskPushNotificationConfig", "GET", "/tasks/{id}/pushNotificationConfigs/c1", Some(("tasks/pushNotificationConfig/get", "GetTaskPushNotificationConfig"))),
            row("ListTaskPushNotificationConfigs", "GET", "/tasks/{id}/pushNotificationConfigs", Some(("tasks/pushNotificationConfig/list", "ListTaskPushNotificationConfig"))),
            row("DeleteTaskPushNotificationConfig", "DELETE", "/tasks/{id}/pushNotificationConfigs/c1", Some(("tasks/pushNotificationConfig/delete", "DeleteTaskPushNotificationConfig"))),
            row("GetExtendedAgentCard", "GET", "/extendedAgentCard", Some(("agent/getAuthenticatedExtendedCard", "GetAgentCard"))),
        ]
    };

    pub fn named(name: &str) -> Self {
        *Self::ALL.iter().find(|it| it.name == name).unwrap()
    }

    /// An A2A 1.0 request, with the tenant where the binding puts it. `""` is no tenant.
    pub fn request(self, binding: Binding, mount: &str, tenant: &str) -> Request {
        let request = match binding {
            Binding::JsonRpc => Request::jsonrpc(mount, self.name, self.params(tenant)),
            Binding::Rest => self.rest(&under(mount, tenant), "t1", ""),
            Binding::Grpc => Request::grpc(self.name, self.protobuf(tenant)),
        };
        request.header("a2a-version", "1.0")
    }

    /// An A2A 0.3 request, where there is one. Only a URL can carry its tenant.
    pub fn legacy_request(self, binding: Binding, mount: &str, tenant: &str) -> Option<Request> {
        let (jsonrpc_method, grpc_method) = self.legacy?;
        let url = under(mount, tenant);
        let config = json!({"id": "c1", "url": WEBHOOK});
        match binding {
            Binding::JsonRpc => {
                let parts = json!([{"kind": "text", "text": "hello"}]);
                let params = json!({
                    "message": {"messageId": "m1", "role": "user", "parts": parts},
                    "id": "t1",
                    "taskId": "t1",
                    "pushNotificationConfigId": "c1",
                    "pushNotificationConfig": config,
                });
                Some(Request::jsonrpc(&url, jsonrpc_method, params))
            }
            Binding::Rest => {
                let path = self
                    .path
                    .replace("{id}", "t1")
                    .replace("extendedAgentCard", "card");
                let path = format!("{url}/v1{path}");
                let body = match self.name {
                    _ if self.sends_message() => {
                        json!({"message": {"messageId": "m1", "role": "ROLE_USER", "content": [{"text": "hello"}]}})
                    }
                    "CreateTaskPushNotificationConfig" => {
                        json!({"parent": "tasks/t1", "config": {"name": "tasks/t1/pushNotificationConfigs/c1", "pushNotificationConfig": config}})
                    }
                    _ => return Some(Request::new(self.http_method, &path)),
                };
                Some(Request::post(&path, body.to_string()))
            }
            Binding::Grpc if tenant.is_empty() => {
                let config_name = field(1, "tasks/t1/pushNotificationConfigs/c1");
                let message = match self.name {
                    _ if self.sends_message() => field(1, protobuf_message()),
                    "CreateTaskPushNotificationConfig" => {
                        let config = [config_name, field(2, field(2, WEBHOOK))].concat();
                        [field(1, "tasks/t1"), field(3, config)].concat()
                    }
                    "GetExtendedAgentCard" => Vec::new(),
                    _ if self.path.ends_with("/c1") => config_name,
                    _ => field(1, "tasks/t1"),
                };
                Some(Request::grpc("", message).path(&format!("/a2a.v1.A2AService/{grpc_method}")))
            }
            Binding::Grpc => None,
        }
    }

    /// The operation on every binding, in both versions.
    pub fn requests(self, mount: &str, tenant: &str) -> Vec<Request> {
        let current = Binding::ALL.map(|binding| Some(self.request(binding, mount, tenant)));
        let legacy = Binding::ALL.map(|binding| self.legacy_request(binding, mount, tenant));
        current.into_iter().chain(legacy).flatten().collect()
    }

    /// An HTTP+JSON request with no version header. `prefix` and `id` go into the path as they are.
    pub fn rest(self, prefix: &str, id: &str, tenant_in_body: &str) -> Request {
        let path = format!("{prefix}{}", self.path.replace("{id}", id));
        if self.http_method != "POST" && tenant_in_body.is_empty() {
            return Request::new(self.http_method, &path);
        }
        let mut body = self.params(tenant_in_body);
        let fields = body.as_object_mut().unwrap();
        fields.retain(|name, _| name != "id" && name != "taskId");
        Request {
            method: self.http_method.into(),
            ..Request::post(&path, body.to_string())
        }
    }

    /// The request message as JSON.
    pub fn params(self, tenant: &str) -> Value {
        let mut params = match self.name {
            _ if self.sends_message() => {
                json!({"message": {"messageId": "m1", "role": "ROLE_USER", "parts": [{"text": "hello"}]}})
            }
            "GetTask" | "CancelTask" | "SubscribeToTask" => json!({"id": "t1"}),
            "CreateTaskPushNotificationConfig" => json!({"taskId": "t1", "url": WEBHOOK}),
            "ListTaskPushNotificationConfigs" => json!({"taskId": "t1"}),
            "ListTasks" | "GetExtendedAgentCard" => json!({}),
            _ => json!({"taskId": "t1", "id": "c1"}),
        };
        if !tenant.is_empty() {
            params["tenant"] = tenant.into();
        }
        params
    }

    /// The request message as protobuf.
    pub fn protobuf(self, tenant: &str) -> Vec<u8> {
        let (tenant_field, rest) = match self.name {
            _ if self.sends_message() => (1, field(2, protobuf_message())),
            "GetTask" | "CancelTask" | "SubscribeToTask" => (1, field(2, "t1")),
            "CreateTaskPushNotificationConfig" => (1, [field(3, "t1"), field(4, WEBHOOK)].concat()),
            "ListTaskPushNotificationConfigs" => (4, field(1, "t1")),
            "ListTasks" | "GetExtendedAgentCard" => (1, Vec::new()),
            _ => (1, [field(2, "t1"), field(3, "c1")].concat()),
        };
        match tenant {
            "" => rest,
            _ => [field(tenant_field, tenant), rest].concat(),
        }
    }

    fn sends_message(self) -> bool {
        self.path.starts_with("/message")
    }
}

/// Percent-encodes everything but letters and digits.
pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

fn under(mount: &str, tenant: &str) -> String {
    match tenant {
        "" => mount.into(),
        _ => format!("{mount}/{}", escape(tenant)),
    }
}

/// A user's `Message`, whose fields have the same numbers in both versions.
fn protobuf_message() -> Vec<u8> {
    let role_user = vec![4 << 3, 1];
    [field(1, "m1"), role_user, field(5, field(1, "hello"))].concat()
}
