//! Protobuf as tonic has it, with a limit on the fields of a request. Two bytes of input can decode to hundreds, so a
//! limit on its size alone would let one request take gigabytes.

use std::collections::HashMap;
use std::sync::LazyLock;

use prost::bytes::Buf;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost::{Message, Name};
use prost_types::{DescriptorProto, FileDescriptorSet};
use tonic::Status;
use tonic::codec::{DecodeBuf, Decoder};
use tonic_prost::{ProstDecoder, ProstEncoder};

const REQUEST_FIELDS: usize = 1 << 20;
const LEAST_FIELD_BYTES: usize = 2;

/// The API's message types, by the names that descriptors refer to them by.
static TYPES: LazyLock<HashMap<String, DescriptorProto>> = LazyLock::new(|| {
    let files = FileDescriptorSet::decode(crate::DESCRIPTORS).expect("the build has encoded them").file;
    let mut scopes = Vec::from_iter(files.into_iter().map(|file| (format!(".{}", file.package()), file.message_type)));
    let mut types = HashMap::new();
    while let Some((scope, messages)) = scopes.pop() {
        for mut message in messages {
            let name = format!("{scope}.{}", message.name());
            scopes.push((name.clone(), std::mem::take(&mut message.nested_type)));
            types.insert(name, message);
        }
    }
    types
});

/// With its contents, if it has a length. `None` at the end, and at what decoding will refuse.
fn next_field<'a>(input: &mut &'a [u8]) -> Option<(u32, &'a [u8])> {
    let (number, wire_type) = decode_key(input).ok()?;
    if wire_type != WireType::LengthDelimited {
        return skip_field(wire_type, number, input, DecodeContext::default()).ok().map(|()| (number, &[][..]));
    }
    let length = usize::try_from(decode_varint(input).ok()?).ok()?;
    Some((number, input.split_off(..length)?))
}

fn has_too_many_fields(type_name: &str, encoded: &[u8]) -> bool {
    let (mut unread, mut fields) = (Vec::from_iter(TYPES.get(type_name).zip(Some(encoded))), 0);
    while let Some((message, mut input)) = unread.pop() {
        while let Some((number, contents)) = next_field(&mut input) {
            fields += 1;
            if fields > REQUEST_FIELDS {
                return true;
            }
            let field = message.field.iter().find(|field| !contents.is_empty() && field.number() == number as i32);
            unread.extend(field.and_then(|field| TYPES.get(field.type_name())).zip(Some(contents)));
        }
    }
    false
}

/// Refuses an encoded request that has too many fields to be decoded.
pub fn check_field_count<T: Name>(encoded: &[u8]) -> Result<(), Status> {
    let worth_counting = encoded.len() > LEAST_FIELD_BYTES * REQUEST_FIELDS;
    if worth_counting && has_too_many_fields(&format!(".{}", T::full_name()), encoded) {
        return Err(Status::invalid_argument(format!("request: may have at most {REQUEST_FIELDS} fields in all")));
    }
    Ok(())
}

pub(crate) struct Codec<T, U>(std::marker::PhantomData<(T, U)>);

impl<T, U> Default for Codec<T, U> {
    fn default() -> Self {
        Self(std::marker::PhantomData)
    }
}

impl<T: Message + 'static, U: Name + Default + 'static> tonic::codec::Codec for Codec<T, U> {
    type Encode = T;
    type Decode = U;
    type Encoder = ProstEncoder<T>;
    type Decoder = CountingDecoder<U>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::default()
    }

    fn decoder(&mut self) -> Self::Decoder {
        CountingDecoder(ProstDecoder::default())
    }
}

pub(crate) struct CountingDecoder<U>(ProstDecoder<U>);

impl<U: Name + Default> Decoder for CountingDecoder<U> {
    type Item = U;
    type Error = Status;

    fn decode(&mut self, input: &mut DecodeBuf) -> Result<Option<U>, Status> {
        if U::NAME.ends_with("Request") {
            check_field_count::<U>(input.chunk())?;
        }
        self.0.decode(input)
    }
}
