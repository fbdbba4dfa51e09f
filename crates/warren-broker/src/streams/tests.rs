//! Tests of a reader's credit. The simulator and the Python tests cover the rest.

use warren_core::Serial;
use warren_core::command::LinkFlow;
use warren_core::effect::ChannelEvent;

use super::credit::Credit;

const READER: Serial = Serial(7);

#[test]
fn a_drain_ends_with_its_credit_or_its_stream_but_not_with_an_earlier_drains() {
    let drain =
        |delivery_count, credit| LinkFlow { consumer: READER, delivery_count, credit, drain: true, echo: false };
    let drained = |delivery_count| Some(ChannelEvent::Credit { delivery_count, credit: 0, available: 0, drain: true });
    let mut credit = Credit::Link(Default::default());
    assert_eq!(credit.grant(drain(0, 2)), None);
    let first = credit.drain();
    credit.spend(2);
    assert_eq!(credit.end_drain(None), drained(2));

    assert_eq!([credit.grant(drain(2, 10)), credit.end_drain(first)], [None, None]);
    assert_eq!((credit.end_drain(credit.drain()), credit.available()), (drained(12), 0));
}
