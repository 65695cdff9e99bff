//! The official servers, around handlers that only write down what they were asked to do.

use std::fs::{self, File};
use std::io::Write;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use a2a::*;
use a2a_router_tests::{Agents, python};
use a2a_server::ServiceParams;
use axum::serve::ListenerExt;
use futures::stream::BoxStream;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::net::TcpListener;

/// JSON-RPC is at `/rpc`, and HTTP+JSON at the root.
pub struct Server {
    pub http: SocketAddr,
    pub grpc: SocketAddr,
    journal: NamedTempFile,
    _process: Option<Agents>,
}

impl Server {
    pub async fn python() -> Self {
        let journal = NamedTempFile::new().unwrap();
        let mut command = python("tests/sdk/differential/witness.py");
        let process = Agents::from_command(command.arg(journal.path())).await;
        Self {
            http: process.upstreams["http"],
            grpc: process.upstreams["grpc"],
            journal,
            _process: Some(process),
        }
    }

    pub async fn rust() -> Self {
        let journal = NamedTempFile::new().unwrap();
        let witness = Arc::new(Witness(Mutex::new(journal.reopen().unwrap())));
        let http = a2a_server::rest::rest_router(witness.clone())
            .nest("/rpc", a2a_server::jsonrpc::jsonrpc_router(witness.clone()));
        let service = a2a_pb::proto::a2a_service_server::A2aServiceServer::new(
            a2a_grpc::GrpcHandler::new(witness),
        );
        Self {
            http: serve(http).await,
            grpc: serve(axum::Router::new().fallback_service(service)).await,
            journal,
            _process: None,
        }
    }

    /// One entry for each time that a handler ran.
    pub fn journal(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.journal.path()).unwrap();
        let entries = text.lines().map(|line| serde_json::from_str(line).unwrap());
        entries.collect()
    }
}

async fn serve(app: axum::Router) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let listener = listener.tap_io(|socket| socket.set_nodelay(true).unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    address
}

struct Witness(Mutex<File>);

impl Witness {
    /// `tenants` is the request's own, and then any other that it holds.
    fn record<T>(
        &self,
        operation: &str,
        headers: &ServiceParams,
        tenants: impl IntoIterator<Item = Option<String>>,
    ) -> Result<T, A2AError> {
        let tenants: Vec<_> = tenants.into_iter().map(Option::unwrap_or_default).collect();
        let entry = json!({
            "operation": operation,
            "tenant": tenants[0],
            "other_tenants": tenants[1..],
            "headers": headers,
        });
        let line = format!("{entry}\n");
        self.0.lock().unwrap().write_all(line.as_bytes()).unwrap();
        Err(A2AError::task_not_found("t1"))
    }
}

fn message_tenants(request: SendMessageRequest) -> [Option<String>; 2] {
    let config = request.configuration;
    let push_config = config.and_then(|config| config.task_push_notification_config);
    [request.tenant, push_config.and_then(|config| config.tenant)]
}

type Events = BoxStream<'static, Result<StreamResponse, A2AError>>;

/// The SDK's gRPC crate is built on an older release of its server, with a trait of its own.
macro_rules! witness_for {
    ($server:ident) => {
        witness_for!($server:
            send_message(SendMessageRequest) -> SendMessageResponse, "SendMessage", message_tenants;
            send_streaming_message(SendMessageRequest) -> Events, "SendStreamingMessage", message_tenants;
            get_task(GetTaskRequest) -> Task, "GetTask";
            list_tasks(ListTasksRequest) -> ListTasksResponse, "ListTasks";
            cancel_task(CancelTaskRequest) -> Task, "CancelTask";
            subscribe_to_task(SubscribeToTaskRequest) -> Events, "SubscribeToTask";
            create_push_config(TaskPushNotificationConfig) -> TaskPushNotificationConfig, "CreateTaskPushNotificationConfig";
            get_push_config(GetTaskPushNotificationConfigRequest) -> TaskPushNotificationConfig, "GetTaskPushNotificationConfig";
            list_push_configs(ListTaskPushNotificationConfigsRequest) -> ListTaskPushNotificationConfigsResponse, "ListTaskPushNotificationConfigs";
            delete_push_config(DeleteTaskPushNotificationConfigRequest) -> (), "DeleteTaskPushNotificationConfig";
            get_extended_agent_card(GetExtendedAgentCardRequest) -> AgentCard, "GetExtendedAgentCard";
        );
    };
    ($server:ident: $($method:ident($request:ty) -> $response:ty, $name:literal $(, $tenants:ident)?;)*) => {
        #[async_trait::async_trait]
        impl $server::RequestHandler for Witness {$(
            async fn $method(&self, headers: &ServiceParams, request: $request) -> Result<$response, A2AError> {
                self.record($name, headers, witness_for!(@tenants request $($tenants)?))
            }
        )*}
    };
    (@tenants $request:ident) => { [$request.tenant] };
    (@tenants $request:ident $tenants:ident) => { $tenants($request) };
}

witness_for!(a2a_server);
witness_for!(a2a_server_for_grpc);
