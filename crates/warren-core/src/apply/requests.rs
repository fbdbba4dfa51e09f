//! A connection's commands, and the requests on its channels.

use warren_format::Convert;
use warren_ids::{ConnectionId, QueueName};

use super::{State, administration, chosen, publish, redrive, transaction};
use crate::command::{Bookmark, Command, PurgeKey, Request};
use crate::context::{Context, DigestCode};
use crate::effect::{ChannelEvent, During, Event, FoundQueue, Reply};
use crate::error::{Cause, Error};
use crate::ids::{Caller, ChannelId, QueueId};
use crate::limits;
use crate::notice::Notice;
use crate::queues::Queue;
use crate::sessions::{Departure, Opening};
use crate::spec::{DeleteConditions, ExchangeKind, ExchangeSpec, PurgeScope, QueueSpec, REPLY_TO};

pub(crate) fn execute(state: &mut State, id: ConnectionId, command: Command) {
    // A deletion keeps others out by taking their permissions, which a token does not need.
    if let Command::Open { vhost, by_token: true, .. } = &command
        && state.is_deleting(vhost)
    {
        return state.cx.outbox.send(id, Event::Closed(Some(Cause::ConnectToUnknownVhost(vhost.clone()).into())));
    }
    let State { cx, topology, sessions, quotas, imports, .. } = state;
    cx.outbox.act_for(Some(id));
    let channel = |serial| ChannelId { epoch: id.epoch, serial };
    match command {
        Command::On(serial, request) => {
            if let Some(caller) = sessions.caller(id, channel(serial)) {
                handle_request(state, caller, request);
            }
        }
        Command::Open { vhost, user, by_token, for_management } => {
            cx.charge(4);
            let opening = Opening { vhost, user, by_token, for_management };
            let opened = sessions.open_connection(cx, &topology.catalog, id, opening);
            if let Some(vhost) = sessions.vhost_of(id) {
                quotas.remind(cx, &topology.catalog, vhost, id.epoch);
            }
            cx.outbox.send(id, opened.map_or_else(|error| Event::Closed(Some(error)), |()| Event::Opened));
        }
        Command::SetClientInfo(client) => sessions.set_client_info(cx, &topology.catalog, id, client.into()),
        Command::Close => {
            if imports.has(id) {
                imports.abandon(cx, id);
                topology.catalog.drop_shares(cx, |whole| imports.has(whole));
            }
            sessions.close_connections(cx, topology, vec![id], None);
        }
        Command::Refill(bytes) => sessions.refill(cx, &mut topology.queues, id, bytes),
        Command::OpenChannel(serial, number) => {
            sessions.open_channel(cx, &topology.catalog, id, channel(serial), number)
        }
        Command::Administer(change) => administration::administer(state, id, *change),
        Command::Announce(event) => publish::announce(state, event),
    }
}

/// Answers a request. One that fails ends its channel.
fn handle_request(state: &mut State, caller: Caller, request: Request) {
    let during = match &request {
        Request::Publish(_) | Request::CheckExchange(_) | Request::StagePublish(_) => During::Publish,
        Request::Settle(settle) | Request::CheckSettle(settle) | Request::StageSettle(settle) => {
            During::Settle(settle.settlement)
        }
        _ => During::Call,
    };
    match answer(state, caller, request) {
        Ok(None) => {}
        Ok(Some(reply)) => send_reply(&mut state.cx, caller, reply),
        Err(error) => fail(state, caller, error, during),
    }
}

fn send_reply(cx: &mut Context, caller: Caller, reply: Reply) {
    cx.charge(2);
    cx.outbox.send_on(caller.connection, caller.channel.serial, ChannelEvent::Replied(reply));
}

/// Routing is the one long piece of work that can end in an error.
pub(super) fn charge_failure(state: &mut State, error: &Error) {
    if let Cause::TooManyBindingsFollowed(_) = error.cause() {
        state.cx.charge_probes(limits::BINDINGS_FOLLOWED as u64);
    }
}

/// Ends a channel with an error.
pub(super) fn fail(state: &mut State, caller: Caller, error: Error, during: During) {
    charge_failure(state, &error);
    state.cx.update_digest([caller.channel.epoch.0, caller.channel.serial.0, error.kind().digest_code()]);
    state.sessions.close_channel(&mut state.cx, &mut state.topology, caller.channel, Departure::Chosen);
    state.cx.outbox.send_on(caller.connection, caller.channel.serial, ChannelEvent::Failed { error, during });
}

/// `None` for a request that has no reply, or has sent its own.
fn answer(state: &mut State, caller: Caller, request: Request) -> Result<Option<Reply>, Error> {
    let State { cx, topology, sessions, .. } = state;
    let Caller { channel, vhost, .. } = caller;
    if let Some(queue) = queue_relied_on(&request).and_then(|name| topology.catalog.find_queue(vhost, name)) {
        sessions.finish_closing_on(cx, topology, queue);
    }
    match request {
        Request::Publish(message) => return publish::publish(state, caller, message).map(|()| None),
        Request::Settle(settle) => return sessions.settle(cx, topology, channel, settle).map(|()| None),
        Request::CheckSettle(settle) => return sessions.check_settle(cx, channel, settle).map(|()| None),
        Request::CheckExchange(name) => return topology.catalog.exchange_to_publish_to(vhost, &name).map(|_| None),
        Request::StagePublish(message) => return transaction::stage_publish(state, caller, message).map(|()| None),
        Request::StageSettle(settle) => return sessions.stage_settle(cx, channel, settle).map(|()| None),
        Request::Consume(consume) => return sessions.consume(cx, topology, caller, *consume).map(|()| None),
        Request::Written(tag) => {
            sessions.release_written(cx, topology, channel, tag);
            return Ok(None);
        }
        Request::Flow(flow) => {
            sessions.grant_credit(cx, topology, channel, flow);
            return Ok(None);
        }
        Request::Pause(is_paused) => {
            sessions.pause(cx, &mut topology.queues, channel, is_paused);
            return Ok(None);
        }
        Request::Annotate { tag, annotations } => {
            sessions.annotate(cx, &mut topology.queues, channel, tag, &annotations);
            return Ok(None);
        }

        Request::Commit { publishes, settles } => return transaction::commit(state, caller, publishes, settles),
        Request::Get { queue, auto_ack } => {
            let id = topology.queue_for(caller, &queue, "get")?;
            return Ok(Some(sessions.get(cx, topology, channel, id, auto_ack)));
        }
        Request::SettleByReceipt(receipts) => {
            return Ok(Some(sessions.settle_by_receipt(cx, topology, caller, &receipts)));
        }
        Request::DeclareQueue(spec) => return declare_queue(state, caller, *spec).map(Some),
        Request::InspectQueue(name) => return inspect_queue(state, caller, name).map(Some),
        Request::FindQueue(name) => return Ok(Some(Reply::Found(find_queue(state, caller, name).map(Box::new)))),
        Request::FindBindings(spec) => {
            return topology.catalog.find_bindings(cx, vhost, &spec).map(Reply::Bindings).map(Some);
        }
        Request::PurgeQueue(name) => return purge_queue(state, caller, &name, PurgeScope::ReadyAndDelayed).map(Some),
        Request::PurgeDelayed(name) => return purge_queue(state, caller, &name, PurgeScope::OnlyDelayed).map(Some),
        Request::PurgeKey(purge) => return purge_key(state, caller, &purge).map(Some),
        Request::Redrive(batch) => {
            return Ok(Some(Reply::Redriven(Box::new(redrive::redrive(state, caller, &batch)?))));
        }
        Request::HandleMessages(request) => {
            return Ok(Some(Reply::Handled(Box::new(chosen::handle_messages(state, caller, &request)?))));
        }
        Request::DeleteQueue { queue, if_unused, if_empty } => {
            return delete_queue(state, caller, &queue, DeleteConditions { if_unused, if_empty });
        }

        Request::ConsumeReplies { consumer, secret } => {
            return sessions.consume_replies(cx, caller, consumer, secret).map(Some);
        }
        Request::Cancel(consumer) => sessions.cancel(cx, topology, caller, consumer),
        Request::Attach(attachment) => sessions.attach(cx, topology, caller, *attachment)?,
        Request::SharePrefetch(limit) => sessions.share_prefetch(cx, &mut topology.queues, caller, limit),
        Request::NotePrefetch(limit) => sessions.note_prefetch(cx, &mut topology.queues, caller, limit),
        Request::ChangePrefetch(limit) => sessions.change_prefetch(cx, &mut topology.queues, channel, limit),
        Request::NoteMode(mode) => sessions.note_mode(channel, mode),
        Request::Recover(settled) => sessions.recover(cx, topology, channel, &settled)?,
        Request::Lease(lease_ms) => sessions.lease_out(cx, topology, caller, lease_ms)?,
        Request::ChangeQueue(change) => topology.change_queue(cx, caller, *change)?,
        Request::PauseQueue { queue, is_paused } => pause_queue(state, caller, &queue, is_paused)?,
        Request::DeclareExchange(spec) => declare_exchange(state, caller, *spec)?,
        Request::InspectExchange(name) => topology.catalog.inspect_exchange(vhost, &name)?,
        Request::DeleteExchange { exchange, if_unused } => {
            topology.catalog.delete_exchange_if(
                cx,
                vhost,
                &exchange,
                DeleteConditions { if_unused, if_empty: false },
            )?;
        }
        Request::Bind(spec) => topology.bind(cx, caller, *spec)?,
        Request::Unbind(spec) => topology.unbind(cx, caller, &spec)?,
        Request::BindUnlessTopic(spec) => {
            check_not_topic(state, caller, "read", &spec.source, spec.key.as_bytes())?;
            return answer(state, caller, Request::Bind(spec));
        }
        Request::UnbindUnlessTopic(spec) => {
            check_not_topic(state, caller, "read", &spec.source, spec.key.as_bytes())?;
            return answer(state, caller, Request::Unbind(spec));
        }
        Request::StorePosition { stream, name, offset } => {
            let id = topology.accessible_queue(caller, &stream)?;
            let resource = topology.queue_resource(vhost, &stream);
            topology.queues.store_position(cx, id, resource, name, offset)?;
        }
        Request::Barrier => {}
        Request::Close => sessions.close_channel(cx, topology, channel, Departure::Chosen),
    }
    Ok(Some(Reply::Done))
}

/// Refuses a key that the caller's node has found to be outside the user's topic permissions, if those apply.
pub(super) fn check_not_topic(
    State { topology, sessions, .. }: &State,
    caller: Caller,
    right: &'static str,
    exchange: &str,
    key: &[u8],
) -> Result<(), Error> {
    if topology.catalog.exchange_spec(caller.vhost, exchange).is_none_or(|spec| spec.routing() != ExchangeKind::Topic) {
        return Ok(());
    }
    let exchange = topology.catalog.exchange_resource(caller.vhost, exchange);
    let key = String::from_utf8_lossy(key).into_owned();
    Err(Cause::TopicRefused { right, key, exchange, user: sessions.user_of(caller.connection) }.into())
}

/// The queue of a request whose answer depends on that queue's consumers or owner, or says that it exists.
fn queue_relied_on(request: &Request) -> Option<&str> {
    match request {
        Request::DeclareQueue(spec) => Some(&spec.name),
        Request::Consume(consume) => Some(&consume.queue),
        Request::Attach(attachment) => attachment.queue.as_deref(),
        Request::InspectQueue(queue) | Request::FindQueue(queue) | Request::DeleteQueue { queue, .. } => Some(queue),
        _ => None,
    }
}

fn declare_exchange(state: &mut State, caller: Caller, spec: ExchangeSpec) -> Result<(), Error> {
    state.topology.catalog.finish_auto_delete(&mut state.cx, caller.vhost, &spec.name);
    state.imports.check_exchange(&state.topology, caller.vhost, &spec)?;
    state.topology.declare_exchange(&mut state.cx, caller.vhost, spec)
}

fn declare_queue(state: &mut State, caller: Caller, spec: QueueSpec) -> Result<Reply, Error> {
    state.imports.check_queue(&state.cx, &state.topology, caller.vhost, &spec)?;
    let rules = state.topology.queue_rules(&state.cx, caller.vhost);
    let id = state.topology.declare_queue(&mut state.cx, caller, spec, &rules)?;
    if let Some(owner) = state.topology.queues[id].owner() {
        state.sessions.own_queue(owner, id);
    }
    Ok(use_queue(state, id))
}

fn inspect_queue(state: &mut State, caller: Caller, name: QueueName) -> Result<Reply, Error> {
    if let Some(status) = reply_address_status(state, caller, &name) {
        return Ok(status);
    }
    let id = state.topology.accessible_queue(caller, &name)?;
    Ok(use_queue(state, id))
}

/// What a passive declare finds, if the name is that of direct replies.
pub(super) fn reply_address_status(state: &State, caller: Caller, name: &QueueName) -> Option<Reply> {
    let is_address = *name == REPLY_TO || state.sessions.is_reply_address(caller, name);
    is_address.then(|| Reply::Queue { name: name.clone(), ready: 0, consumers: 1 })
}

/// A consumer of direct replies shows as an exclusive queue, so that a server can ask whether its client still waits.
fn find_queue(state: &mut State, caller: Caller, name: QueueName) -> Option<FoundQueue> {
    let found = if state.sessions.is_reply_address(caller, &name) {
        let spec = QueueSpec { name, exclusive: true, auto_delete: true, ..QueueSpec::default() };
        FoundQueue { kind: spec.queue_type().as_str().into(), spec, ready: 0, consumers: 1 }
    } else {
        let id = state.topology.catalog.find_queue(caller.vhost, &name)?;
        use_queue(state, id);
        describe_queue(&state.topology.queues[id])
    };
    state.cx.charge(found.spec.arguments.to_form().len() as u64 / 64);
    Some(found)
}

pub(super) fn describe_queue(queue: &Queue) -> FoundQueue {
    let spec = queue.spec().clone();
    let consumers = queue.consumers().len() as u64;
    FoundQueue { kind: spec.queue_type().as_str().into(), spec, ready: queue.ready(), consumers }
}

/// Counts as a use of the queue, and reports it once its expired messages are gone.
pub(super) fn use_queue(State { cx, topology, sessions, .. }: &mut State, id: QueueId) -> Reply {
    topology.queues.mark_used(cx, id);
    sessions.serve(cx, topology, id);
    queue_status(&topology.queues[id])
}

pub(super) fn queue_status(queue: &Queue) -> Reply {
    Reply::Queue { name: queue.spec().name.clone(), ready: queue.ready(), consumers: queue.consumers().len() as u64 }
}

fn purge_queue(state: &mut State, caller: Caller, name: &str, scope: PurgeScope) -> Result<Reply, Error> {
    let id = match scope {
        PurgeScope::ReadyAndDelayed => state.topology.queue_for(caller, name, "purge")?,
        PurgeScope::OnlyDelayed => state.topology.accessible_queue(caller, name)?,
    };
    let removed = state.topology.queues.purge(&mut state.cx, id, scope);
    state.sessions.review_drains(&mut state.topology.queues, id);
    let notice = Notice::about("queue.purged", &state.topology.catalog.vhost(caller.vhost).name, name);
    state.cx.outbox.notice(notice.number("messages", removed).flag("only_delayed", scope == PurgeScope::OnlyDelayed));
    Ok(Reply::Removed(removed))
}

fn pause_queue(state: &mut State, caller: Caller, name: &str, is_paused: bool) -> Result<(), Error> {
    let State { cx, topology, sessions, .. } = state;
    let id = topology.queue_for(caller, name, if is_paused { "pause" } else { "resume" })?;
    if topology.queues.set_paused(cx, id, is_paused) {
        let action = if is_paused { "queue.paused" } else { "queue.resumed" };
        cx.outbox.notice(Notice::about(action, &topology.catalog.vhost(caller.vhost).name, name));
        // A pause ends drains, and a resume starts deliveries.
        sessions.serve(cx, topology, id);
    }
    Ok(())
}

fn purge_key(state: &mut State, caller: Caller, PurgeKey { queue, key, resume }: &PurgeKey) -> Result<Reply, Error> {
    let State { cx, topology, .. } = state;
    let id = topology.keyed_queue(caller, queue)?;
    // A purge is told of once, with its first batch.
    if resume.is_none() {
        let notice = Notice::about("queue.purged", &topology.catalog.vhost(caller.vhost).name, queue).text("key", key);
        cx.outbox.notice(notice.number("messages", topology.queues[id].ready_of(&cx.disk, key)));
    }
    let from = resume.unwrap_or(Bookmark { place: 0, last: topology.queues.contents().last_id() });
    let (removed, resume) = topology.queues.purge_key(cx, id, key, from);
    topology.queues.schedule(id);
    Ok(Reply::Purged { removed, resume })
}

fn delete_queue(
    state: &mut State,
    caller: Caller,
    name: &str,
    conditions: DeleteConditions,
) -> Result<Option<Reply>, Error> {
    let State { cx, topology, sessions, .. } = state;
    let Some(id) = topology.find_queue(caller, name)? else { return Ok(Some(Reply::Removed(0))) };
    topology.check_deletable(id, conditions)?;
    let mut reply = Some(Reply::Removed(topology.queues[id].waiting()));
    // A client that consumes from the queue on this channel takes the next method for its answer.
    if let Some(reply) = reply.take_if(|_| cx.behaviour().answers_deletion_first()) {
        send_reply(cx, caller, reply);
    }
    sessions.delete_queue(cx, topology, id);
    Ok(reply)
}
