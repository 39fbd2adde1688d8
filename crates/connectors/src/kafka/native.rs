//! Calls of librdkafka that `rdkafka` lacks.
#![expect(unsafe_code, reason = "they have only a C interface")]

use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::bindings as c;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::{RDKafkaAdminOp, RDKafkaRespErr};

/// A pointer, with the function that frees it.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: nothing else owns it.
            unsafe { (self.1)(self.0) }
        }
    }
}

fn check(code: RDKafkaRespErr) -> KafkaResult<()> {
    match code.into() {
        RDKafkaErrorCode::NoError => Ok(()),
        code => Err(KafkaError::MetadataFetch(code)),
    }
}

/// What tells a topic from an earlier one of its name, as `broker` knows it. Kafka has none before 2.8.
pub fn topic_id(
    client: &Client<impl ClientContext>,
    topic: &str,
    broker: i32,
    patience: Duration,
) -> KafkaResult<Option<[i64; 2]>> {
    let (client, name) = (client.native_ptr(), CString::new(topic)?);
    let (patience, mut complaint) = (patience.as_millis() as i32, [0; 256]);
    let (complaint, room) = (complaint.as_mut_ptr(), complaint.len());
    // SAFETY: the call copies its arguments, and what it returns lives as long as `event`.
    unsafe {
        let queue = Owned(c::rd_kafka_queue_new(client), c::rd_kafka_queue_destroy);
        let topics = Owned(
            c::rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1),
            c::rd_kafka_TopicCollection_destroy,
        );
        let options = Owned(
            c::rd_kafka_AdminOptions_new(client, RDKafkaAdminOp::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS),
            c::rd_kafka_AdminOptions_destroy,
        );
        check(c::rd_kafka_AdminOptions_set_request_timeout(options.0, patience, complaint, room))?;
        check(c::rd_kafka_AdminOptions_set_broker(options.0, broker, complaint, room))?;
        c::rd_kafka_DescribeTopics(client, topics.0, options.0, queue.0);
        let event = Owned(c::rd_kafka_queue_poll(queue.0, 2 * patience), c::rd_kafka_event_destroy);
        if event.0.is_null() {
            return Err(KafkaError::MetadataFetch(RDKafkaErrorCode::OperationTimedOut));
        }
        check(c::rd_kafka_event_error(event.0))?;
        let (result, mut count) = (c::rd_kafka_event_DescribeTopics_result(event.0), 0);
        let described = c::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        if count != 1 {
            return Err(KafkaError::MetadataFetch(RDKafkaErrorCode::UnknownTopic));
        }
        let error = c::rd_kafka_TopicDescription_error(*described);
        if !error.is_null() {
            check(c::rd_kafka_error_code(error))?;
        }
        let id = c::rd_kafka_TopicDescription_topic_id(*described);
        let halves = [
            c::rd_kafka_Uuid_most_significant_bits(id),
            c::rd_kafka_Uuid_least_significant_bits(id),
        ];
        Ok(Some(halves).filter(|id| *id != [0, 0]))
    }
}

/// Each name with its value. `rdkafka`'s own call panics on a name that is not UTF-8.
pub fn headers<'a>(record: &'a BorrowedMessage<'_>) -> Vec<(&'a [u8], Option<&'a [u8]>)> {
    let (mut all, mut list) = (Vec::new(), null_mut());
    let (mut name, mut value, mut size) = (null(), null(), 0);
    // SAFETY: the list, its names and its values belong to the record.
    unsafe {
        if check(c::rd_kafka_message_headers(record.ptr(), &mut list)).is_err() {
            return all;
        }
        while check(c::rd_kafka_header_get_all(list, all.len(), &mut name, &mut value, &mut size))
            .is_ok()
        {
            let value = (!value.is_null()).then(|| std::slice::from_raw_parts(value.cast(), size));
            all.push((CStr::from_ptr(name).to_bytes(), value));
        }
    }
    all
}
