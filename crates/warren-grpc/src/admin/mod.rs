//! The `Admin` service. A login waits for a read barrier, so what a call then reads is current.

mod keys;
mod messages;
mod page;
mod policies;
mod resources;
mod streams;

use std::cmp::Reverse;

use tonic::{Request, Response, Status};
use warren_broker::admin::{NewUser, Password, RedriveSelection, TakeBack, page_token_at};
use warren_core::command::QueueChange;
use warren_core::spec::{DeleteConditions, PolicyKind, PurgeScope, UserLimit, VhostLimit};
use warren_core::view::ExchangeView;
use warren_core::{MessageId, Name, QueueName, UserName};
use warren_proto::admin_server::Admin;
use warren_proto::*;

use crate::Service;
use crate::caller::{status, vhost};
use crate::convert::{invalid, name, optional_name, required_name, table_from};
use crate::traffic::exchange_traffic_to;
use messages::{Selection, browsed_page_to, browsed_to, chosen_to, dead_letters_to, ids_from, load_to};
pub(crate) use page::Page;
use resources::*;

pub(crate) type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Admin for Service {
    async fn declare_queue(&self, request: Request<DeclareQueueRequest>) -> Answer<Queue> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let spec = queue_from(request)?;
        let queue = spec.name.clone();
        admin.declare_queue(&vhost, spec).await.map_err(status)?;
        admin.queue(&vhost, &queue).await.map(queue_to).map(Response::new).map_err(status)
    }

    async fn get_queue(&self, request: Request<GetQueueRequest>) -> Answer<Queue> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let queue: QueueName = required_name("name", &request.name)?;
        let found = admin.queue(&vhost, &queue).await.map_err(status)?;
        Ok(Response::new(metered_queue_to(found, request.with_traffic.then(|| self.broker.now_ms()))))
    }

    async fn list_queues(&self, request: Request<ListQueuesRequest>) -> Answer<ListQueuesResponse> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let page = Page::new(request.page_size, &request.page_token)?;
        let found = admin.queue_page(&vhost, page.range()).await.map_err(status)?;
        let now_ms = request.with_traffic.then(|| self.broker.now_ms());
        let (queues, next_page_token) =
            page.cut(&found, |queue| queue.spec.name.to_string(), |queue| metered_queue_to(queue.clone(), now_ms));
        Ok(Response::new(ListQueuesResponse { queues, next_page_token }))
    }

    async fn update_queue(&self, request: Request<UpdateQueueRequest>) -> Answer<Queue> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let queue: QueueName = required_name("name", &request.name)?;
        let arguments = table_from("arguments", request.arguments)?;
        let change = QueueChange { queue: queue.clone(), durable: request.durable, arguments };
        admin.change_queue(&vhost, change).await.map_err(status)?;
        admin.queue(&vhost, &queue).await.map(queue_to).map(Response::new).map_err(status)
    }

    async fn pause_queue(&self, request: Request<PauseQueueRequest>) -> Answer<Queue> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let queue: QueueName = required_name("name", &request.name)?;
        admin.pause_queue(&vhost, queue.clone()).await.map_err(status)?;
        admin.queue(&vhost, &queue).await.map(queue_to).map(Response::new).map_err(status)
    }

    async fn resume_queue(&self, request: Request<ResumeQueueRequest>) -> Answer<Queue> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let queue: QueueName = required_name("name", &request.name)?;
        admin.resume_queue(&vhost, queue.clone()).await.map_err(status)?;
        admin.queue(&vhost, &queue).await.map(queue_to).map(Response::new).map_err(status)
    }

    async fn browse_queue(&self, request: Request<BrowseQueueRequest>) -> Answer<BrowseQueueResponse> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let queue: QueueName = required_name("name", &request.name)?;
        let BrowseQueueRequest { delayed, unacked, filter, page_size, page_token, from_offset, .. } = request;
        let page_token = match from_offset.filter(|_| page_token.is_empty()) {
            None => page_token,
            Some(_) if delayed => return Err(invalid("from_offset", "cannot be combined with delayed")),
            Some(_) if unacked => return Err(invalid("from_offset", "cannot be combined with unacked")),
            Some(_) if admin.queue(&vhost, &queue).await.map_err(status)?.stream.is_none() => {
                return Err(invalid("from_offset", format!("queue '{queue}' is no stream, and so has no offsets")));
            }
            Some(offset) => page_token_at(offset),
        };
        let options = Selection { delayed, unacked, key: None, filter, page_size, page_token }.options()?;
        admin.browse(&vhost, queue, options).await.map(browsed_page_to).map(Response::new).map_err(status)
    }

    async fn get_message(&self, request: Request<GetMessageRequest>) -> Answer<BrowsedMessage> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let queue: QueueName = required_name("name", &request.name)?;
        let found = admin.message(&vhost, queue, MessageId(request.id)).await.map_err(status)?;
        Ok(Response::new(browsed_to(&found)))
    }

    async fn count_dead_letters(&self, request: Request<CountDeadLettersRequest>) -> Answer<CountDeadLettersResponse> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let queue: QueueName = required_name("name", &request.name)?;
        let options =
            Selection { filter: request.filter, page_token: request.page_token, ..Selection::default() }.options()?;
        admin.dead_letter_groups(&vhost, queue, options).await.map(dead_letters_to).map(Response::new).map_err(status)
    }

    async fn export_messages(&self, request: Request<ExportMessagesRequest>) -> Answer<ExportMessagesResponse> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let queue: QueueName = required_name("name", &request.name)?;
        let ExportMessagesRequest { delayed, unacked, key, filter, page_size, page_token, .. } = request;
        let options = Selection { delayed, unacked, key, filter, page_size, page_token }.options()?;
        let page = admin.export_messages(&vhost, queue, options).await.map_err(status)?;
        Ok(Response::new(ExportMessagesResponse {
            lines: page.lines,
            messages: page.messages as u64,
            examined: page.examined,
            next_page_token: page.next_page_token.unwrap_or_default(),
        }))
    }

    async fn delete_messages(&self, request: Request<DeleteMessagesRequest>) -> Answer<ChosenMessages> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let queue: QueueName = required_name("name", &request.name)?;
        admin
            .delete_messages(&vhost, queue, ids_from(request.ids)?)
            .await
            .map(chosen_to)
            .map(Response::new)
            .map_err(status)
    }

    async fn take_back_messages(&self, request: Request<TakeBackMessagesRequest>) -> Answer<ChosenMessages> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let queue: QueueName = required_name("name", &request.name)?;
        let to = if request.dead_letter { TakeBack::DeadLetter } else { TakeBack::Requeue };
        let report = admin.take_back_messages(&vhost, queue, ids_from(request.ids)?, to).await;
        report.map(chosen_to).map(Response::new).map_err(status)
    }

    async fn move_messages(&self, request: Request<MoveMessagesRequest>) -> Answer<ChosenMessages> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let queue: QueueName = required_name("name", &request.name)?;
        let destination = optional_name("destination", &request.destination)?;
        let report = admin.move_messages(&vhost, queue, ids_from(request.ids)?, destination).await;
        report.map(chosen_to).map(Response::new).map_err(status)
    }

    async fn load_messages(&self, request: Request<LoadMessagesRequest>) -> Answer<LoadMessagesResponse> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let queue: QueueName = required_name("name", &request.name)?;
        let report = admin.load_messages(&vhost, queue, request.lines, request.first_line.max(1)).await;
        report.map(load_to).map(Response::new).map_err(status)
    }

    async fn redrive_queue(&self, request: Request<RedriveQueueRequest>) -> Answer<RedriveQueueResponse> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let queue: QueueName = required_name("name", &request.name)?;
        let destination = optional_name("destination", &request.destination)?;
        let selection = match request.ids.as_slice() {
            [] => RedriveSelection::All,
            ids => RedriveSelection::Only(ids.iter().copied().map(MessageId).collect()),
        };
        let done = admin.redrive(&vhost, queue, destination, selection, &request.resume_token).await.map_err(status)?;
        Ok(Response::new(RedriveQueueResponse {
            moved: done.moved,
            left: done.left,
            reason: done.reason.map(|reason| reason.to_string()).unwrap_or_default(),
            resume_token: done.resume_token.unwrap_or_default(),
        }))
    }

    async fn purge_queue(&self, request: Request<PurgeQueueRequest>) -> Answer<RemovedMessages> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let queue: QueueName = required_name("name", &request.name)?;
        let scope = if request.only_delayed { PurgeScope::OnlyDelayed } else { PurgeScope::ReadyAndDelayed };
        let count = admin.purge_queue(&vhost, queue, scope).await.map_err(status)?;
        Ok(Response::new(RemovedMessages { count }))
    }

    async fn list_queue_keys(&self, request: Request<ListQueueKeysRequest>) -> Answer<ListQueueKeysResponse> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let queue: QueueName = required_name("name", &request.name)?;
        let choice = keys::choice_from(&request)?;
        let count = page::size(request.count);
        let found = admin.keys(vhost.clone(), queue.clone(), choice, count).await.map_err(status)?;
        let mut response = ListQueueKeysResponse { keys: page::fill(&found, keys::key_to), ..Default::default() };
        if let Some(counts) = admin.queue(&vhost, &queue).await.map_err(status)?.keys {
            response.header = counts.header.to_string();
            response.waiting = counts.waiting;
            response.blocked = counts.blocked;
            response.indexing = counts.is_indexing;
        }
        Ok(Response::new(response))
    }

    async fn browse_queue_key(&self, request: Request<BrowseQueueKeyRequest>) -> Answer<BrowseQueueResponse> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let queue: QueueName = required_name("name", &request.name)?;
        let BrowseQueueKeyRequest { key, delayed, unacked, filter, page_size, page_token, .. } = request;
        let key = Some(required("key", key)?);
        let options = Selection { delayed, unacked, key, filter, page_size, page_token }.options()?;
        admin.browse(&vhost, queue, options).await.map(browsed_page_to).map(Response::new).map_err(status)
    }

    async fn purge_queue_key(&self, request: Request<PurgeQueueKeyRequest>) -> Answer<RemovedMessages> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let queue: QueueName = required_name("name", &request.name)?;
        let key: Name = name("key", &required("key", request.key)?)?;
        let count = admin.purge_key(&vhost, queue, key).await.map_err(status)?;
        Ok(Response::new(RemovedMessages { count }))
    }

    async fn store_position(&self, request: Request<StorePositionRequest>) -> Answer<()> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let stream = required_name("stream", &request.stream)?;
        let position = required_name("name", &request.name)?;
        admin.store_position(&vhost, stream, position, Some(request.offset)).await.map(Response::new).map_err(status)
    }

    async fn delete_position(&self, request: Request<DeletePositionRequest>) -> Answer<()> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let stream = required_name("stream", &request.stream)?;
        let position = required_name("name", &request.name)?;
        admin.store_position(&vhost, stream, position, None).await.map(Response::new).map_err(status)
    }

    async fn list_positions(&self, request: Request<ListPositionsRequest>) -> Answer<ListPositionsResponse> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let found = admin.positions(&vhost, required_name("stream", &request.stream)?).await.map_err(status)?;
        Ok(Response::new(ListPositionsResponse { positions: found.iter().map(streams::position_to).collect() }))
    }

    async fn list_stream_readers(
        &self,
        request: Request<ListStreamReadersRequest>,
    ) -> Answer<ListStreamReadersResponse> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let stream = required_name("stream", &request.stream)?;
        let mut found = admin.stream_readers(&vhost, stream).await.map_err(status)?;
        found.sort_by_key(|reader| Reverse(reader.lag));
        let readers = found.iter().take(page::size(request.count)).map(streams::reader_to).collect();
        Ok(Response::new(ListStreamReadersResponse { readers, total: found.len() as u64 }))
    }

    async fn delete_queue(&self, request: Request<DeleteQueueRequest>) -> Answer<RemovedMessages> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let queue: QueueName = required_name("name", &request.name)?;
        let conditions = DeleteConditions { if_unused: request.if_unused, if_empty: request.if_empty };
        if request.must_exist {
            admin.queue(&vhost, &queue).await.map_err(status)?;
        }
        let count = admin.delete_queue(&vhost, queue, conditions).await.map_err(status)?;
        Ok(Response::new(RemovedMessages { count }))
    }

    async fn declare_exchange(&self, request: Request<DeclareExchangeRequest>) -> Answer<Exchange> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let spec = exchange_from(request)?;
        let shown = exchange_to(&vhost, &spec);
        admin.declare_exchange(&vhost, spec).await.map_err(status)?;
        Ok(Response::new(shown))
    }

    async fn list_exchanges(&self, request: Request<ListExchangesRequest>) -> Answer<ListExchangesResponse> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let page = Page::new(request.page_size, &request.page_token)?;
        let found = admin.exchange_page(&vhost, page.range()).await.map_err(status)?;
        let now_ms = request.with_traffic.then(|| self.broker.now_ms());
        let show = |view: &ExchangeView| Exchange {
            traffic: now_ms.map(|now_ms| exchange_traffic_to(view, now_ms)),
            ..exchange_to(&vhost, &view.spec)
        };
        let (exchanges, next_page_token) = page.cut(&found, |view| view.spec.name.to_string(), show);
        Ok(Response::new(ListExchangesResponse { exchanges, next_page_token }))
    }

    async fn delete_exchange(&self, request: Request<DeleteExchangeRequest>) -> Answer<()> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let exchange = required_name("name", &request.name)?;
        let conditions = DeleteConditions { if_unused: request.if_unused, if_empty: false };
        if request.must_exist {
            admin.exchange(&vhost, &exchange).await.map_err(status)?;
        }
        admin.delete_exchange(&vhost, exchange, conditions).await.map(Response::new).map_err(status)
    }

    async fn create_binding(&self, request: Request<CreateBindingRequest>) -> Answer<Binding> {
        let (admin, request) = self.admin(request)?;
        let given = required("binding", request.binding)?;
        let vhost = vhost(&given.vhost)?;
        let spec = binding_from(given)?;
        let shown = binding_to(&vhost, &spec);
        admin.bind(&vhost, spec).await.map_err(status)?;
        Ok(Response::new(shown))
    }

    async fn list_bindings(&self, request: Request<ListBindingsRequest>) -> Answer<ListBindingsResponse> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let page = Page::new(request.page_size, &request.page_token)?;
        let found = admin.binding_page(&vhost, page.after_number()?, page.limit()).await.map_err(status)?;
        let (bindings, next_page_token) =
            page.cut(&found, |(number, _)| number.to_string(), |(_, spec)| binding_to(&vhost, spec));
        Ok(Response::new(ListBindingsResponse { bindings, next_page_token }))
    }

    async fn delete_binding(&self, request: Request<DeleteBindingRequest>) -> Answer<()> {
        let (admin, request) = self.admin(request)?;
        let given = required("binding", request.binding)?;
        let vhost = vhost(&given.vhost)?;
        let spec = binding_from(given)?;
        if request.must_exist {
            admin.check_bound(&vhost, &spec).await.map_err(status)?;
        }
        admin.unbind(&vhost, spec).await.map(Response::new).map_err(status)
    }

    async fn put_vhost(&self, request: Request<PutVhostRequest>) -> Answer<Vhost> {
        let (admin, request) = self.admin(request)?;
        let spec = vhost_from(required("vhost", request.vhost)?)?;
        let name = spec.name.clone();
        admin.put_vhost(spec).await.map_err(status)?;
        Ok(Response::new(vhost_to(&admin.vhost_spec(&name).map_err(status)?)))
    }

    async fn update_vhost(&self, request: Request<UpdateVhostRequest>) -> Answer<Vhost> {
        let (admin, request) = self.admin(request)?;
        let vhost = required_name("name", &request.name)?;
        let spec = admin.update_vhost(vhost, vhost_change_from(request)?).await.map_err(status)?;
        Ok(Response::new(vhost_to(&spec)))
    }

    async fn set_vhost_limit(&self, request: Request<SetVhostLimitRequest>) -> Answer<Vhost> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let limit = limit_from(&request.limit, &VhostLimit::ALL, VhostLimit::as_str)?;
        admin.limit_vhost(vhost.clone(), limit, request.value).await.map_err(status)?;
        Ok(Response::new(vhost_to(&admin.vhost_spec(&vhost).map_err(status)?)))
    }

    async fn set_deletion_protection(&self, request: Request<SetDeletionProtectionRequest>) -> Answer<Vhost> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        admin.protect_vhost(vhost.clone(), request.protected_from_deletion).await.map_err(status)?;
        Ok(Response::new(vhost_to(&admin.vhost_spec(&vhost).map_err(status)?)))
    }

    async fn list_vhosts(&self, request: Request<ListVhostsRequest>) -> Answer<ListVhostsResponse> {
        let (admin, request) = self.admin(request)?;
        let page = Page::new(request.page_size, &request.page_token)?;
        let found = admin.vhost_page(page.range()).await.map_err(status)?;
        let (vhosts, next_page_token) = page.cut(&found, |spec| spec.name.to_string(), vhost_to);
        Ok(Response::new(ListVhostsResponse { vhosts, next_page_token }))
    }

    async fn delete_vhost(&self, request: Request<DeleteVhostRequest>) -> Answer<()> {
        let (admin, request) = self.admin(request)?;
        admin.delete_vhost(required_name("name", &request.name)?).await.map(Response::new).map_err(status)
    }

    async fn put_user(&self, request: Request<PutUserRequest>) -> Answer<User> {
        let (admin, request) = self.admin(request)?;
        let given = required("user", request.user)?;
        let name: UserName = required_name("user.name", &given.name)?;
        let tags = tags_from("user.tags", &given.tags)?;
        let changed = match request.password {
            None => admin.put_user_tags(name, tags).await,
            Some(text) => admin.put_user(NewUser { name, password: Password::Plain(text), tags }).await,
        };
        changed.map(|_| Response::new(given)).map_err(status)
    }

    async fn update_user(&self, request: Request<UpdateUserRequest>) -> Answer<User> {
        let (admin, request) = self.admin(request)?;
        let name = required_name("name", &request.name)?;
        let user = admin.update_user(name, user_change_from(request)?).await.map_err(status)?;
        Ok(Response::new(user_to(&user)))
    }

    async fn list_users(&self, request: Request<ListUsersRequest>) -> Answer<ListUsersResponse> {
        let (admin, request) = self.admin(request)?;
        let page = Page::new(request.page_size, &request.page_token)?;
        let found = admin.user_page(page.range()).map_err(status)?;
        let (users, next_page_token) = page.cut(&found, |user| user.name.to_string(), user_to);
        Ok(Response::new(ListUsersResponse { users, next_page_token }))
    }

    async fn delete_user(&self, request: Request<DeleteUserRequest>) -> Answer<()> {
        let (admin, request) = self.admin(request)?;
        admin.delete_user(required_name("name", &request.name)?).await.map(Response::new).map_err(status)
    }

    async fn put_permissions(&self, request: Request<PutPermissionsRequest>) -> Answer<Permissions> {
        let (admin, request) = self.admin(request)?;
        let given = required("permissions", request.permissions)?;
        let vhost = vhost(&given.vhost)?;
        let user: UserName = required_name("permissions.user", &given.user)?;
        let permissions = permissions_from(given)?;
        let shown = permissions_to(&vhost, &user, &permissions);
        admin.put_permissions(vhost, user, permissions).await.map_err(status)?;
        Ok(Response::new(shown))
    }

    async fn list_permissions(&self, request: Request<ListPermissionsRequest>) -> Answer<ListPermissionsResponse> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let page = Page::new(request.page_size, &request.page_token)?;
        let found = admin.permissions_page(&vhost, page.range()).map_err(status)?;
        let (permissions, next_page_token) = page.cut(
            &found,
            |view| view.user.to_string(),
            |view| permissions_to(&view.vhost, &view.user, &view.permissions),
        );
        Ok(Response::new(ListPermissionsResponse { permissions, next_page_token }))
    }

    async fn delete_permissions(&self, request: Request<DeletePermissionsRequest>) -> Answer<()> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let user = required_name("user", &request.user)?;
        admin.delete_permissions(vhost, user).await.map(Response::new).map_err(status)
    }

    async fn put_policy(&self, request: Request<PutPolicyRequest>) -> Answer<Policy> {
        self.put_policy_of(PolicyKind::Tenant, request).await
    }

    async fn list_policies(&self, request: Request<ListPoliciesRequest>) -> Answer<ListPoliciesResponse> {
        self.list_policies_of(PolicyKind::Tenant, request).await
    }

    async fn delete_policy(&self, request: Request<DeletePolicyRequest>) -> Answer<()> {
        self.delete_policy_of(PolicyKind::Tenant, request).await
    }

    async fn put_operator_policy(&self, request: Request<PutPolicyRequest>) -> Answer<Policy> {
        self.put_policy_of(PolicyKind::Operator, request).await
    }

    async fn list_operator_policies(&self, request: Request<ListPoliciesRequest>) -> Answer<ListPoliciesResponse> {
        self.list_policies_of(PolicyKind::Operator, request).await
    }

    async fn delete_operator_policy(&self, request: Request<DeletePolicyRequest>) -> Answer<()> {
        self.delete_policy_of(PolicyKind::Operator, request).await
    }

    async fn put_topic_permissions(&self, request: Request<PutTopicPermissionsRequest>) -> Answer<TopicPermissions> {
        let (admin, request) = self.admin(request)?;
        let given = required("topic_permissions", request.topic_permissions)?;
        let vhost = vhost(&given.vhost)?;
        let user: UserName = required_name("topic_permissions.user", &given.user)?;
        let permissions = topic_permissions_from(&given)?;
        let shown = topic_permissions_to(&vhost, &user, &permissions);
        admin.put_topic_permissions(vhost, user, permissions).await.map_err(status)?;
        Ok(Response::new(shown))
    }

    async fn list_topic_permissions(
        &self,
        request: Request<ListTopicPermissionsRequest>,
    ) -> Answer<ListTopicPermissionsResponse> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let page = Page::new(request.page_size, &request.page_token)?;
        let (user, exchange) = page.after_pair()?;
        let found =
            admin.topic_permissions_page(&vhost, (user.into(), exchange.into()), page.limit()).map_err(status)?;
        let (topic_permissions, next_page_token) = page.cut(
            &found,
            |view| Page::pair_key(&view.user, &view.permissions.exchange),
            |view| topic_permissions_to(&view.vhost, &view.user, &view.permissions),
        );
        Ok(Response::new(ListTopicPermissionsResponse { topic_permissions, next_page_token }))
    }

    async fn delete_topic_permissions(&self, request: Request<DeleteTopicPermissionsRequest>) -> Answer<()> {
        let (admin, request) = self.admin(request)?;
        let vhost = vhost(&request.vhost)?;
        let user = required_name("user", &request.user)?;
        let exchange = optional_name("exchange", &request.exchange)?;
        admin.delete_topic_permissions(vhost, user, exchange).await.map(Response::new).map_err(status)
    }

    async fn set_user_limit(&self, request: Request<SetUserLimitRequest>) -> Answer<UserLimits> {
        let (admin, request) = self.admin(request)?;
        let user: UserName = required_name("user", &request.user)?;
        let limit = limit_from(&request.limit, &UserLimit::ALL, UserLimit::as_str)?;
        admin.limit_user(user.clone(), limit, request.value).await.map_err(status)?;
        Ok(Response::new(user_limits_to(&user, admin.limits_of(&user).map_err(status)?)))
    }

    async fn list_user_limits(&self, request: Request<ListUserLimitsRequest>) -> Answer<ListUserLimitsResponse> {
        let (admin, request) = self.admin(request)?;
        let page = Page::new(request.page_size, &request.page_token)?;
        let found = admin.user_limits(&page.range().after).map_err(status)?;
        let (user_limits, next_page_token) =
            page.cut(&found, |(user, _)| user.to_string(), |(user, limits)| user_limits_to(user, *limits));
        Ok(Response::new(ListUserLimitsResponse { user_limits, next_page_token }))
    }

    async fn list_audit_records(&self, request: Request<ListAuditRecordsRequest>) -> Answer<ListAuditRecordsResponse> {
        let (admin, request) = self.admin(request)?;
        let found = admin.audit_records().await.map_err(status)?;
        let total = found.len() as u64;
        let records = found.into_iter().take(page::size(request.limit)).map(audit_record_to).collect();
        Ok(Response::new(ListAuditRecordsResponse { records, total }))
    }
}
