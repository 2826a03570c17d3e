//! The baselines of the benchmark in `benches/speed`, which only read its inputs, and its mock Kafka broker.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::ptr;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Parser;
use rdkafka::bindings::{rd_kafka_consume_batch_queue, rd_kafka_message_destroy, rd_kafka_queue_get_consumer};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use recallmon::testing::PREFETCH_DEFAULTS;

const BLOCK_BYTES: usize = 256 << 10;
/// The mock broker silently drops what a partition holds beyond 5 MiB.
const BYTES_PER_PARTITION: u64 = 3 << 20;
const POLL_MESSAGE_COUNT: usize = 256;
const KAFKA_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Parser)]
enum Command {
    /// Read the files on all cores, and count their line ends
    Lines { files: Vec<PathBuf> },
    /// Host a mock Kafka broker with a topic for each file; print its address, and end when stdin does
    Broker {
        files: Vec<PathBuf>,
        /// A further topic, as NAME=PARTITIONS
        #[arg(long)]
        empty: Vec<String>,
    },
    /// Count this many messages of the topics
    Consume { brokers: String, message_count: usize, topics: Vec<String> },
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Lines { files } => {
            for file in &files {
                println!("{} {}", count_lines(file)?, file.display());
            }
            Ok(())
        }
        Command::Broker { files, empty } => host_broker(&files, &empty),
        Command::Consume { brokers, message_count, topics } => consume_messages(&brokers, message_count, &topics),
    }
}

fn count_lines(path: &Path) -> anyhow::Result<usize> {
    let file = File::open(path)?;
    let core_count = std::thread::available_parallelism()?.get();
    let length = file.metadata()?.len();
    let count_core_lines = |core: usize| -> anyhow::Result<usize> {
        let mut buffer = vec![0; BLOCK_BYTES];
        let mut lines = 0;
        for offset in (0..length).step_by(BLOCK_BYTES).skip(core).step_by(core_count) {
            let block = &mut buffer[..BLOCK_BYTES.min((length - offset) as usize)];
            file.read_exact_at(block, offset)?;
            lines += memchr::memchr_iter(b'\n', block).count();
        }
        Ok(lines)
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..core_count).map(|core| scope.spawn(move || count_core_lines(core))).collect();
        threads.into_iter().map(|thread| thread.join().expect("counting does not panic")).sum()
    })
}

fn host_broker(files: &[PathBuf], empty: &[String]) -> anyhow::Result<()> {
    let cluster = MockCluster::new(1)?;
    for topic in empty {
        let (name, partitions) = topic.split_once('=').context("write NAME=PARTITIONS")?;
        cluster.create_topic(name, partitions.parse()?, 1)?;
    }
    // The mock answers a fetch with one batch of each partition, so the batches should be full.
    let producer: BaseProducer =
        ClientConfig::new().set("bootstrap.servers", cluster.bootstrap_servers()).set("linger.ms", "500").create()?;
    for path in files {
        let topic =
            path.file_stem().and_then(|stem| stem.to_str()).context("the file name is not a valid topic name")?;
        let partitions = (path.metadata()?.len() / BYTES_PER_PARTITION + 1) as i32;
        cluster.create_topic(topic, partitions, 1)?;
        for (line, partition) in BufReader::new(File::open(path)?).lines().zip((0..partitions).cycle()) {
            let line = line?;
            while let Err((error, _)) =
                producer.send(BaseRecord::<(), str>::to(topic).partition(partition).payload(&line))
            {
                ensure!(error == KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), error);
                producer.flush(KAFKA_TIMEOUT)?;
            }
        }
    }
    producer.flush(KAFKA_TIMEOUT)?;
    drop(producer);
    println!("{}", cluster.bootstrap_servers());
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}

/// Counts messages with the daemon's prefetch settings and with the batch API that it uses.
fn consume_messages(brokers: &str, message_count: usize, topics: &[String]) -> anyhow::Result<()> {
    let consumer: BaseConsumer =
        ClientConfig::from_iter(PREFETCH_DEFAULTS.map(|(name, value)| (name.into(), value.into())))
            .set("bootstrap.servers", brokers)
            .set("group.id", "bare")
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            // This consumer empties its queue sooner than the daemon, so a delayed fetch would cost it more.
            .set("fetch.queue.backoff.ms", "1")
            .set("fetch.wait.max.ms", "10")
            .create()?;
    let mut assignment = TopicPartitionList::new();
    for topic in topics {
        for partition in consumer
            .fetch_metadata(Some(topic), KAFKA_TIMEOUT)?
            .topics()
            .iter()
            .flat_map(|metadata| metadata.partitions())
        {
            assignment.add_partition_offset(topic, partition.id(), Offset::Offset(0))?;
        }
    }
    consumer.assign(&assignment)?;
    // SAFETY: the handle is valid. The process exits before the consumer is dropped.
    let queue = unsafe { rd_kafka_queue_get_consumer(consumer.client().native_ptr()) };
    let mut buffer = [ptr::null_mut(); POLL_MESSAGE_COUNT];
    let timeout_ms = KAFKA_TIMEOUT.as_millis() as i32;
    let mut remaining_count = message_count;
    while remaining_count > 0 {
        let capacity = remaining_count.min(buffer.len());
        // SAFETY: the queue is valid, and `buffer` holds at least `capacity` pointers.
        let count = unsafe { rd_kafka_consume_batch_queue(queue, timeout_ms, buffer.as_mut_ptr(), capacity) };
        if count <= 0 {
            exit_with_error(format_args!("{remaining_count} of {message_count} messages did not arrive"));
        }
        for &message in &buffer[..count as usize] {
            // SAFETY: the message is valid, and this is its only owner.
            let code = unsafe { RDKafkaErrorCode::from((*message).err) };
            if code != RDKafkaErrorCode::NoError {
                exit_with_error(code);
            }
            // SAFETY: as above.
            unsafe { rd_kafka_message_destroy(message) };
        }
        remaining_count -= count as usize;
    }
    // Exit without closing the consumer, which must not be timed.
    std::process::exit(0)
}

/// Exits without dropping the consumer, which would wait for its queue to be released.
fn exit_with_error(error: impl Display) -> ! {
    eprintln!("Error: {error}");
    std::process::exit(1)
}
