//! The codec of `PublishStream`. The generated client takes each request by value, so a batch that may have to be sent
//! again would be cloned message by message. This one encodes a shared request.

use std::sync::Arc;

use prost::Message;
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use warren_proto::{PublishRequest, PublishResponse};

pub(crate) struct PublishCodec;

impl Codec for PublishCodec {
    type Encode = Arc<PublishRequest>;
    type Decode = PublishResponse;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for PublishCodec {
    type Item = Arc<PublishRequest>;
    type Error = Status;

    fn encode(&mut self, request: Self::Item, out: &mut EncodeBuf) -> Result<(), Status> {
        out.reserve(request.encoded_len());
        request.encode_raw(out);
        Ok(())
    }
}

impl Decoder for PublishCodec {
    type Item = PublishResponse;
    type Error = Status;

    fn decode(&mut self, input: &mut DecodeBuf) -> Result<Option<PublishResponse>, Status> {
        PublishResponse::decode(input).map(Some).map_err(|error| Status::internal(error.to_string()))
    }
}
