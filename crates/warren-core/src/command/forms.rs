//! The commands' forms, in which they go into the log.

use warren_format::{command, convert, group};

use super::*;

convert! {
    enum Entry as command::Entry {
        Bootstrap { administrator, cluster_name, first_group }, NodeUp(up), NodeDown(epoch), Tick, Upgrade(to),
        Batch { epoch, sequence, fed }, Mirror(mirror), Place(change),
    }
    struct NodeUp as command::NodeUp { node, nonce, replaces, all_cold_since }
    struct Mirror as group::Mirror { group, step, revision, restarted_at_ms, changes, is_last, incarnation }
    struct Submission as command::Submission { connection, commands }
    enum Command as command::Command {
        Open { vhost, user, by_token, for_management }, SetClientInfo(client), Close, Refill(bytes),
        OpenChannel(channel, number), On(channel, request), Administer(change), Announce(event),
    }
    struct ClientInfo as command::ClientInfo { ends, protocol, properties }
    struct Ends as command::Ends { peer, local, tls }
    enum Protocol as command::Protocol {
        Amqp { mechanism, heartbeat_s, frame_max, channel_max }, Grpc,
        Amqp10 { mechanism, container_id, idle_timeout_ms, frame_max, channel_max },
    }
    enum ChannelMode as command::ChannelMode { Plain, Confirm, Transaction }
    enum Request as command::Request {
        Settle(settle), Written(tag), CheckSettle(settle), CheckExchange(name), Publish(publish),
        StagePublish(publish), StageSettle(settle),

        Commit { publishes, settles }, Get { queue, auto_ack }, Consume(consume), ConsumeReplies { consumer, secret },
        Cancel(consumer), SharePrefetch(limit), ChangePrefetch(limit), NotePrefetch(limit), NoteMode(mode),
        Recover(spared), DeclareQueue(spec), InspectQueue(name), ChangeQueue(change), PurgeQueue(name),
        PurgeDelayed(name), PurgeKey(purge), Redrive(redrive), HandleMessages(request), PauseQueue { queue, is_paused },
        DeleteQueue { queue, if_unused, if_empty }, DeclareExchange(spec),
        InspectExchange(name), DeleteExchange { exchange, if_unused }, Bind(spec), Unbind(spec), Lease(ms),
        SettleByReceipt(receipts), Barrier, Close, BindUnlessTopic(spec), UnbindUnlessTopic(spec),
        Attach(attachment), Flow(flow), Pause(is_paused), Annotate { tag, annotations }, FindQueue(name),
        FindBindings(spec), StorePosition { stream, name, offset },
    }
    struct Attachment as command::Attachment { session, handle, name, address, role, settled, queue, owns_queue }
    enum LinkRole as command::LinkRole { Sender, Receiver }
    struct LinkFlow as command::LinkFlow { consumer, delivery_count, credit, drain, echo }
    struct Publish as command::Publish {
        content, mandatory, persistent, priority, ttl_ms, delay_ms, unless_topic, queue, rejectable, attempt,
    }
    struct QueueChange as command::QueueChange { queue, durable, arguments }
    struct PurgeKey as command::PurgeKey { queue, key, resume }
    struct Redrive as command::Redrive { queue, destination, chosen, resume }
    struct HandleMessages as command::HandleMessages { queue, action, messages }
    enum MessageAction as command::MessageAction { Delete, Requeue, DeadLetter, Move(destination) }
    struct ChosenMessage as command::ChosenMessage { id, hint }
    enum Spot as command::Spot { Ready, Delayed { due_ms }, Held { epoch, channel, tag } }
    struct Consume as command::Consume { consumer, queue, tag, prefetch, auto_ack, exclusive, arguments, kind }
    enum ConsumerKind as command::ConsumerKind { Channel, Subscription, Pull, Link, Reader }
    struct Receipts as command::Receipts { queue, epoch, channel, deliveries, action }
    enum ReceiptAction as command::ReceiptAction { Settle(settlement), Retry { delay_ms }, Extend { lease_ms } }
    struct Settle as command::Settle { settlement, scope, tag, message }
    enum Settlement as command::Settlement { Ack, Nack { requeue }, Reject { requeue } }
    enum Scope as command::Scope { From(tag), Multiple, Remaining }
    struct TxSettledTags as command::TxSettledTags { up_to, tags }
    struct Bookmark as command::Bookmark { place, last }
    enum Administration as command::Administration {
        PutVhost(spec), DescribeVhost(spec), LimitVhost { vhost, limit, value }, DeleteVhost(name), PutUser(user),
        UpdateUser { user, keeps_password, keeps_tags },
        UpdateVhost { spec, keeps_description, keeps_tags, keeps_queue_type },
        PutUserTags { user, tags }, DeleteUser(name), PutPermissions { vhost, user, permissions },
        DeletePermissions { vhost, user }, PutPolicy { vhost, name, policy }, DeletePolicy { vhost, name },
        NameCluster(name), PutParameter { name, value }, DeleteParameter(name), Import(definitions, on_conflict),
        StageImport(part, on_conflict),
        CloseConnections { connections, reason }, BeginConsoleLogin { user, digest }, EndConsoleLogin { user, digest },
        Place(change), ShareImport(shares), SettleImport(share, fate), ProtectVhost { vhost, is_protected },
        LimitUser { user, limit, value }, PutTopicPermissions { vhost, user, permissions },
        DeleteTopicPermissions { vhost, user, exchange }, PutOperatorPolicy { vhost, name, policy },
        DeleteOperatorPolicy { vhost, name }, RestrictConsumers(readable), RemindOfQuota(vhost), PutLink(parameter),
        DeleteLink { vhost, component, name, number },
    }
}
