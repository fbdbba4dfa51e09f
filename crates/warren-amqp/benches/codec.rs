//! Reading a publish from its frames, writing a delivery, and framing a large body piece by piece.

use std::hint::black_box;

use bytes::BytesMut;
use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use warren_amqp::codec::{BodyFrames, Frame, FrameKind, Method, ShortBytes, write_content, write_method};
use warren_core::message::{Properties, Table};

const FRAME_BYTES: u32 = 131_072;
const MESSAGES: u64 = 100;

fn write_messages(out: &mut Vec<u8>, method: &Method, properties: &[u8]) {
    for _ in 0..MESSAGES {
        write_method(out, 1, method);
        write_content(out, 1, properties, &[7; 1024], FRAME_BYTES);
    }
}

fn read_messages(mut input: BytesMut) {
    while let Some(Frame { kind, payload, .. }) = Frame::take(&mut input, FRAME_BYTES).unwrap() {
        match kind {
            FrameKind::Method => drop(black_box(Method::decode(payload).unwrap())),
            // Past the class, the weight and the size of the body.
            FrameKind::Header => drop(black_box(Properties::decode(payload.slice(12..)).unwrap())),
            _ => drop(black_box(payload)),
        }
    }
}

fn codec(criterion: &mut Criterion) {
    let headers = Some(Table::from_iter([("task", "resize".into()), ("origin", "web-1".into())]));
    let properties =
        Properties { delivery_mode: Some(Properties::PERSISTENT), headers, ..Properties::default() }.encode();
    let (exchange, routing_key) = (|| "work".into(), || ShortBytes("jobs".into()));
    let publish = Method::BasicPublish {
        reserved: 0,
        exchange: exchange(),
        routing_key: routing_key(),
        mandatory: false,
        immediate: false,
    };
    let deliver = Method::BasicDeliver {
        consumer_tag: "worker".into(),
        tag: 1,
        redelivered: false,
        exchange: exchange(),
        routing_key: routing_key(),
    };
    let (mut published, mut out) = (Vec::new(), Vec::new());
    write_messages(&mut published, &publish, &properties);

    let mut group = criterion.benchmark_group("codec");
    group.throughput(Throughput::Elements(MESSAGES));
    group.bench_function("read publishes", |bencher| {
        bencher.iter_batched(|| BytesMut::from(&published[..]), read_messages, BatchSize::LargeInput)
    });
    group.bench_function("write deliveries", |bencher| {
        bencher.iter(|| {
            out.clear();
            write_messages(black_box(&mut out), &deliver, &properties);
        })
    });
}

fn large_body(criterion: &mut Criterion) {
    let body = vec![7; 16 << 20];
    let mut out = Vec::new();
    let mut group = criterion.benchmark_group("frame a large body");
    group.throughput(Throughput::Bytes(body.len() as u64));
    for piece_kib in [32, 256] {
        group.bench_function(format!("in pieces of {piece_kib} KiB"), |bencher| {
            bencher.iter(|| {
                let mut frames = BodyFrames::new(1, body.len(), FRAME_BYTES);
                for piece in body.chunks(piece_kib << 10) {
                    out.clear();
                    frames.write(black_box(&mut out), piece);
                }
            })
        });
    }
}

criterion_group!(benches, codec, large_body);
criterion_main!(benches);
