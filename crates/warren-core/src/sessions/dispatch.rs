//! Handing a queue's messages to its consumers, or to a get.

use warren_ids::Serial;

use super::Sessions;
use super::channel::Unacked;
use super::consumer::ConsumerState;
use super::overdue::AckTimeout;
use crate::command::ConsumerKind;
use crate::context::{Budget, Context};
use crate::effect::{ChannelEvent, Delivery, Reply};
use crate::ids::{ChannelId, ConsumerId, QueueId};
use crate::queues::{Checkout, Queues, Step};
use crate::topology::Topology;

/// How a message is handed to a channel.
struct DeliveryOptions {
    /// The consumer whose prefetch it counts against.
    consumer: Option<Serial>,
    is_get: bool,
    auto_ack: bool,
    spare_credit: bool,
    timeout_ms: Option<u64>,
}

impl Sessions {
    /// Gives the queue one turn. If that is not enough, it stays runnable.
    pub(crate) fn serve(&mut self, cx: &mut Context, topology: &mut Topology, id: QueueId) {
        if cx.budget.is_spent() {
            topology.queues.schedule(id);
        } else {
            self.serve_past_budget(cx, topology, id);
        }
    }

    /// Gives the queue a turn of at least one step.
    pub(crate) fn serve_past_budget(
        &mut self,
        cx: &mut Context,
        Topology { catalog, queues }: &mut Topology,
        id: QueueId,
    ) {
        if queues.begin_choice_of_active(id) {
            self.choose_active(cx, queues, id);
        }
        cx.charge(1);
        let behaviour = cx.behaviour();
        let mut turn = Budget::TURN;
        while let Some(step) = queues.advance(cx, catalog, id, |consumer| self.offer_turn(behaviour, consumer)) {
            let read_bytes = match step {
                Step::Moved(meta) => meta.cost(),
                Step::Chunk => 0,
                Step::Deliver(consumer, checkout) => {
                    self.deliver(cx, queues, consumer, checkout);
                    checkout.meta.cost()
                }
            };
            turn.spend_on_read(read_bytes);
            cx.budget.spend_on_read(read_bytes);
            if turn.is_spent() || cx.budget.is_spent() {
                queues.schedule(id);
                return queues.end_turn(cx, id);
            }
        }
        queues.end_turn(cx, id);
        self.end_drains_of(cx, queues, id);
    }

    /// Serves the queues that have work left over, while the budget lasts.
    pub(crate) fn serve_runnable(&mut self, cx: &mut Context, topology: &mut Topology) {
        while !cx.budget.is_spent()
            && let Some(id) = topology.queues.next_runnable()
        {
            if topology.queues.get(id).is_some() {
                self.serve(cx, topology, id);
            }
            cx.budget.spend(1);
        }
    }

    fn deliver(&mut self, cx: &mut Context, queues: &mut Queues, id: ConsumerId, checkout: Checkout) {
        let consumer = &mut self.consumers[id];
        consumer.unacked += u64::from(!consumer.auto_ack);
        if cx.behaviour().counts_by_client() {
            consumer.traffic.count_delivery(checkout.meta.returns, cx.now_ms);
            if !consumer.auto_ack {
                consumer.delivery_times.add(cx.now_ms);
            }
        }
        if consumer.kind == ConsumerKind::Link {
            consumer.link.spend(1);
        }
        let ends_drain = consumer.link.is_draining && consumer.link.credit == 0;
        if consumer.is_full() {
            consumer.state = ConsumerState::Full;
        } else if queues[checkout.queue].ready() == 0 || !self.pass_turn_on(id) {
            queues.mark_ready(checkout.queue, self.consumers[id].priority, id);
        }
        let consumer = &self.consumers[id];
        let connection = consumer.connection;
        let channel = consumer.channel;
        let options = DeliveryOptions {
            consumer: (!consumer.auto_ack).then_some(id.serial),
            is_get: false,
            auto_ack: consumer.auto_ack,
            spare_credit: consumer.has_spare_credit()
                && self.channels[channel].shared_prefetch == 0
                && !queues[checkout.queue].has_blocked_keys(),
            timeout_ms: consumer.ack_timeout_ms(queues[checkout.queue].settings()),
        };
        if let Some(delivery) = self.put_on_channel(cx, queues, channel, checkout, options) {
            cx.outbox.send_on(connection, channel.serial, ChannelEvent::Delivered { consumer: id.serial, delivery });
        }
        if ends_drain {
            self.end_drain(cx, queues, id);
        }
    }

    pub(crate) fn get(
        &mut self,
        cx: &mut Context,
        topology: &mut Topology,
        channel: ChannelId,
        id: QueueId,
        auto_ack: bool,
    ) -> Reply {
        topology.queues.mark_used(cx, id);
        // Delayed messages may have come due just now.
        if topology.queues[id].has_delayed() {
            self.serve(cx, topology, id);
        }
        let mut reply = Reply::Empty;
        if let Some(checkout) = topology.queues.check_out_next(cx, &topology.catalog, id, channel) {
            let queue = &topology.queues[id];
            let options = DeliveryOptions {
                consumer: None,
                is_get: true,
                auto_ack,
                spare_credit: queue.settings().key_concurrency.is_none(),
                timeout_ms: queue.settings().ack_timeout_ms,
            };
            if let Some(delivery) = self.put_on_channel(cx, &topology.queues, channel, checkout, options) {
                reply = Reply::Got { delivery, remaining: queue.ready() };
            }
        } else if cx.behaviour().counts_by_client() {
            self.channels[channel].stats.get_empty.add(1, cx.now_ms);
        }
        // The new head may expire sooner than the timer is set for.
        self.serve(cx, topology, id);
        reply
    }

    /// Gives the message the channel's next tag. There is a delivery only on the replica that must write it.
    fn put_on_channel(
        &mut self,
        cx: &mut Context,
        queues: &Queues,
        id: ChannelId,
        Checkout { queue, message, meta }: Checkout,
        DeliveryOptions { consumer, is_get, auto_ack, spare_credit, timeout_ms }: DeliveryOptions,
    ) -> Option<Delivery> {
        let channel = &mut self.channels[id];
        channel.last_tag += 1;
        let tag = channel.last_tag;
        channel.prefetched += u64::from(consumer.is_some());
        let held = channel.holds.entry(queue).or_default();
        *held += 1;
        if *held == 1 {
            self.holders.insert((queue, id));
        }
        let timeout = match timeout_ms {
            Some(ms) if !auto_ack => {
                AckTimeout::At(self.ack_timeouts.0.add(cx.now_ms + ms + 1, (id, tag), &mut cx.disk))
            }
            _ => AckTimeout::Never,
        };
        let connection = &mut self.connections[channel.connection];
        connection.unwritten_bytes += meta.cost();
        let mut delivered_at_ms = 0;
        if cx.behaviour().counts_by_client() {
            delivered_at_ms = cx.now_ms;
            connection.traffic.count_delivery(meta.returns, cx.now_ms);
            channel.traffic.count_delivery(meta.returns, cx.now_ms);
            let of_its_kind = if is_get { channel.stats.gets(auto_ack) } else { channel.stats.deliveries(auto_ack) };
            of_its_kind.add(1, cx.now_ms);
        }
        let deliveries = if auto_ack { &mut channel.unwritten } else { &mut channel.unacked };
        deliveries.insert(tag, Unacked { queue, consumer, message, meta, timeout, delivered_at_ms }, &mut cx.disk);
        cx.charge_bytes(meta.cost());
        cx.update_digest([id.serial.0, tag, message.0]);
        cx.outbox.wants(channel.connection).then(|| Delivery {
            tag,
            message,
            content: queues.contents().read(message, meta, &cx.disk),
            returns: meta.returns,
            show_returns: queues[queue].settings().show_returns,
            failures: meta.failures,
            auto_ack,
            spare_credit,
            cost: meta.cost(),
            waited_ms: cx.now_ms - meta.enqueued_at_ms,
            offset: None,
            attempt: None,
        })
    }
}
