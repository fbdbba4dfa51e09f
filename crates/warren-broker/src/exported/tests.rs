use std::sync::Arc;

use warren_core::MessageId;
use warren_core::command::Spot;
use warren_core::message::{DeathReason, Format, Properties, Table, Value, amqp10};

use super::*;

fn browsed(content: Content) -> Browsed {
    Browsed {
        id: MessageId(7),
        content: Arc::new(content),
        returns: 2,
        enqueued_at_ms: 1000,
        persistent: false,
        spot: Spot::Ready,
        offset: None,
        holder: None,
    }
}

fn with_headers(headers: Table) -> Content {
    let properties = Properties { headers: Some(headers), ..Properties::default() }.encode();
    Content { routing_key: "k".into(), properties, body: "text".into(), ..Content::default() }
}

fn line_of(message: &Browsed) -> String {
    let mut line = Vec::new();
    write_line(&mut line, message);
    String::from_utf8(line).unwrap()
}

fn read(text: &str) -> Result<Vec<(u64, Exported)>, Error> {
    read_lines(text.as_bytes(), 1, 10)
}

/// Checks that the content comes back as it was, and returns its line.
fn round_trip(mut content: Content) -> String {
    let line = line_of(&browsed(content.clone()));
    if let Some(history) = &mut content.history {
        history.mark_redriven();
    }
    assert_eq!(read(&line).unwrap()[0].1.content, content, "{line}");
    line
}

#[test]
fn a_line_of_version_1_has_these_very_fields() {
    let mut content = with_headers(Table::from_iter([("tenant", "acme".into()), ("try", Value::I32(3))]));
    content.record_death(&"jobs".into(), DeathReason::Rejected, 5000);
    let message = Browsed { persistent: true, spot: Spot::Delayed { due_ms: 9000 }, ..browsed(content) };
    let site = r#"{"queue":"jobs","reason":"rejected","exchange":""}"#;
    let expected = [
        r#"{"version":1,"id":"7","enqueued_at":1000,"deliveries":2,"due_at":9000,"exchange":"","routing_key":"k","#,
        r#""persistent":true,"properties":{"headers":{"tenant":"acme","try":{"i32":3}}},"#,
        r#""deaths":[{"queue":"jobs","reason":"rejected","count":1,"time":5,"exchange":"","routing_keys":["k"]}],"#,
        &format!(r#""annotations":[{{"first_death":{site}}},{{"last_death":{site}}}],"body":"text"}}"#),
        "\n",
    ]
    .concat();
    assert_eq!(line_of(&message), expected);
    let (_, loaded) = read(&expected).unwrap().remove(0);
    assert_eq!((loaded.persistent, loaded.due_at_ms), (true, Some(9000)));
}

#[test]
fn every_property_and_every_type_of_header_comes_back_exactly() {
    let values = [
        Value::Void,
        Value::Bool(true),
        Value::I8(-1),
        Value::U8(255),
        Value::I16(-2),
        Value::U16(2),
        Value::I32(-3),
        Value::U32(3),
        Value::I64(-4),
        Value::I64(i64::MIN),
        Value::U64(u64::MAX),
        Value::F32(0.1),
        Value::F64(-0.0),
        Value::F64(f64::INFINITY),
        Value::F64(2.225_073_858_507_201e-308),
        Value::Decimal { scale: 2, digits: 1999 },
        Value::String(Bytes::from_static(b"\xff\0")),
        Value::Binary("bytes".into()),
        Value::Timestamp(1_700_000_000),
        Value::Table(Table::from_iter([("z", "é\n".into()), ("a", Value::Array(Vec::new()))])),
    ];
    let text = || Some(Bytes::from_static(b"text"));
    let properties = Properties {
        content_type: text(),
        content_encoding: text(),
        headers: Some(Table::from_iter([("all", Value::Array(values.into()))])),
        delivery_mode: Some(2),
        priority: Some(9),
        correlation_id: Some(Bytes::from_static(b"\x80")),
        reply_to: text(),
        expiration: Some("60000".into()),
        message_id: text(),
        timestamp: Some(5),
        kind: text(),
        user_id: text(),
        app_id: text(),
        cluster_id: text(),
    };
    let body = Bytes::from_static(b"\0\x01\xfe");
    let mut content = Content { exchange: "x".into(), properties: properties.encode(), body, ..Content::default() };
    content.mark_delayed(50);
    let line = round_trip(content.clone());
    assert!(line.contains(r#""properties":{"#) && line.contains(r#""body_base64":"AAH+""#), "{line}");
    let (_, loaded) = read(&line).unwrap().remove(0);
    assert_eq!((loaded.priority, loaded.expiration, loaded.user_id), (9, Some("60000".into()), text()));

    content.record_death(&"jobs".into(), DeathReason::Expired, 5000);
    assert_eq!(read(&round_trip(content)).unwrap()[0].1.expiration, None);
}

#[test]
fn headers_that_json_cannot_hold_are_kept_encoded() {
    let deep = (1..Table::MAX_DEPTH).fold(Value::Void, |inner, _| Value::Table(Table::from_iter([("t", inner)])));
    let tables = [
        Table::from_iter([("twice", Value::I8(1)), ("twice", Value::I8(2))]),
        Table(vec![(Bytes::from_static(b"\xff"), Value::Void)]),
        Table::from_iter([("nan", Value::F64(f64::from_bits(0x7ff8_0000_0000_0001)))]),
        Table::from_iter([("deep", deep)]),
    ];
    for table in tables {
        assert!(round_trip(with_headers(table)).contains("encoded_properties"));
    }
}

#[test]
fn the_keys_of_cc_are_exported_and_those_of_bcc_are_not() {
    let mut content = with_headers(Table::from_iter([("CC", Value::Array(vec!["open".into()]))]));
    content.other_keys = vec!["open".into(), "secret".into()];
    let line = line_of(&browsed(content));
    assert!(!line.contains("secret"), "{line}");
    assert_eq!(read(&line).unwrap()[0].1.content.other_keys, ["open"]);
}

#[test]
fn an_amqp10_message_keeps_its_sections_and_refuses_a_body_of_another_length() {
    let application = b"\0\x53\x74\xc1\x07\x02\xa1\x01k\xa1\x01v".as_slice();
    let two_data_sections = b"\0\x53\x75\xa0\x02ab\0\x53\x75\xa0\x01c".as_slice();
    let value = b"\0\x53\x77\xa1\x02hi".as_slice();
    let footer = b"\0\x53\x78\xc1\x01\0".as_slice();
    let stored = |body: &[u8]| {
        let amqp10::Message { properties, body, .. } =
            amqp10::Message::parse([application, body, footer].concat().into()).unwrap();
        Content { format: Format::Amqp10, properties, body, ..Content::default() }
    };
    round_trip(stored(value));
    round_trip(stored(b""));
    let mut content = stored(two_data_sections);
    content.merge_annotations(&Bytes::from_static(b"\xc1\x07\x02\xa3\x03x-a\x41"));
    assert_eq!(content.annotations.len(), 1);
    let line = round_trip(content);
    assert!(line.contains(r#""k":"v""#), "{line}");
    for other in [r#""body":"ab""#, r#""body":"abcd""#] {
        let error = read(&line.replace(r#""body":"abc""#, other)).unwrap_err().to_string();
        assert!(error.contains("the body does not have the length"), "{error}");
    }
}

#[test]
fn crlf_a_byte_order_mark_and_blank_lines_read_like_a_clean_file() {
    let text = "\u{feff}{\"version\":1,\"body\":\"a\"}\r\n\r\n  \n{\"version\":1,\"body\":\"b\"}";
    let found = read_lines(text.as_bytes(), 11, 2).unwrap();
    let found = Vec::from_iter(found.iter().map(|(line, message)| (*line, &message.content.body[..])));
    assert_eq!(found, [(11, &b"a"[..]), (14, &b"b"[..])]);
    assert!(read_lines(text.as_bytes(), 1, 1).unwrap_err().to_string().contains("at most 1 messages"));
    assert!(read_lines(b"\xff\xfe{\0", 1, 1).unwrap_err().to_string().contains("UTF-16"));
}

#[test]
fn a_bad_record_is_refused_with_its_line_and_its_cause() {
    let with = |fields: &str| format!(r#"{{"version":1,"body":"",{fields}}}"#);
    let with_header = |value: &str| with(&format!(r#""properties":{{"headers":{{"h":{value}}}}}"#));
    let with_death = |keys: &[&str]| {
        let death = r#""queue":"q","reason":"rejected","count":1,"time":1,"exchange":"x""#;
        with(&format!(r#""deaths":[{{{death},"routing_keys":{keys:?}}}]"#))
    };
    let cases = [
        (with_death(&vec![""; 2 + warren_core::limits::OTHER_ROUTING_KEYS]), "deaths: routing_keys: may have at most"),
        (with_death(&["a key that no header shows"]), "deaths: they need last_death"),
        ("[".to_owned(), "not a JSON object"),
        (r#"{"version":1,"body":"a""#.into(), "EOF"),
        (r#"{"version":1,"body":""} {}"#.into(), "trailing characters"),
        (r#"{"body":"a"}"#.into(), r#"no "version""#),
        (r#"{"version":2,"new":1}"#.into(), "version 2 of the format"),
        (r#"{"version":1}"#.into(), "either body or body_base64"),
        (r#"{"version":1,"body_base64":"!"}"#.into(), "body_base64: it is not base64"),
        (with(r#""Routing_Key":"k""#), "unknown field `Routing_Key`"),
        (with(&format!(r#""exchange":"{}""#, "x".repeat(256))), "exchange: a name or a short text has 256 bytes"),
        (with(r#""encoded_properties":"gAA=""#), "properties: a field is cut short"),
        (with(r#""amqp10_sections":"AQ==""#), "amqp10_sections: "),
        (with(r#""annotations":[{"delayed_ms":9223372036854775808}]"#), "delayed_ms may be at most"),
        (with(r#""annotations":[{"modified":"AQ=="}]"#), "modified is not"),
        (with_header(r#"{"i8":200}"#), "properties.headers: h: the type i8 cannot hold 200"),
        (with_header(r#"{"a":1}"#), "'a' is no type"),
        (with_header(&format!("{}{}", "[".repeat(70), "]".repeat(70))), "nested more than 64 deep"),
        (with_header(&format!(r#""{}""#, "x".repeat(140_000))), "may take at most"),
        (with_header(&format!("[{}0]", "0,".repeat(ENVELOPE_TEXT_BYTES / 2))), "beside its body"),
    ];
    for (line, cause) in cases {
        let error = read(&format!("\n{line}\n")).unwrap_err();
        let text = error.to_string();
        assert!(text.starts_with("line 2: ") && text.contains(cause), "{cause}: {text}");
        assert_eq!(error.kind(), ErrorKind::Invalid);
    }
}
