//! An answer without an entry must be the one that the entry would give.

use super::*;
use crate::Opening;

impl Walk {
    fn request_that_may_change_nothing(&mut self) -> Request {
        let queue = crate::QueueName::from(self.pick(&QUEUES));
        let exchange = self.pick(&EXCHANGES);
        match self.rng.random_range(0..8) {
            0 => Request::Barrier,
            1 => Request::Get { queue, auto_ack: self.one_in(2) },
            2 => Request::InspectQueue(queue),
            3 => Request::FindQueue(queue),
            4 => {
                let present = self.bench.machine.queue("/", &queue).filter(|_| !self.one_in(4));
                Request::DeclareQueue(Box::new(present.map_or(durable_queue(&queue), |view| (*view.spec).clone())))
            }
            5 => Request::InspectExchange(exchange.into()),
            6 => Request::DeclareExchange(Box::new(ExchangeSpec::durable(exchange, ExchangeKind::Fanout))),
            _ => Request::Bind(self.binding()),
        }
    }

    /// If the machine says that some request would change nothing, applies it and compares. Returns that request.
    pub fn check_reply_without_change(&mut self) -> Option<Request> {
        let mut client = *self.clients.choose(&mut self.rng)?;
        let mut commands = Vec::new();
        let opening = Opening { vhost: "/".into(), user: "guest".into(), by_token: false, for_management: false };
        // A node also asks for a client whose opening has yet to be applied.
        if self.one_in(4) {
            client = Client { connection: self.bench.serial(), channel: self.bench.serial(), ..client };
            commands = vec![opening.clone().into(), Command::OpenChannel(client.channel, 1)];
        }
        let is_new = !commands.is_empty();
        let request = self.request_that_may_change_nothing();
        assert!(request.may_change_nothing());
        self.bench.now_ms += self.pick(&[0, 0, 40]);
        let connection = ConnectionId { epoch: client.epoch, serial: client.connection };
        let machine = &self.bench.machine;
        let reply = machine.reply_without_change(connection, &opening, client.channel, &request, self.bench.now_ms)?;

        let outcome = |machine: &Machine| {
            (machine.digest(), machine.expiry_times(), QUEUES.map(|name| format!("{:?}", machine.queue("/", name))))
        };
        let before = outcome(machine);
        commands.push(Command::On(client.channel, request.clone()));
        self.bench.submit(client, commands);
        let events = self.bench.effects.iter().map(|effect| &effect.event);
        // An opening has answers of its own.
        let events = Vec::from_iter(events.filter(|event| !is_new || matches!(event, Event::On(..))));
        assert_eq!(events, [&Event::On(client.channel, ChannelEvent::Replied(reply))], "for {request:?}");
        assert_eq!(outcome(&self.bench.machine), before, "{request:?} has changed something");
        if is_new {
            self.bench.submit(client, vec![Command::Close]);
        }
        self.observe();
        Some(request)
    }
}
